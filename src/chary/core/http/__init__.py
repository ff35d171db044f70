"""What every Chary server and its clients share: TLS, tokens, size caps and retries."""
