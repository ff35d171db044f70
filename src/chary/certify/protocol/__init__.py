"""What client and server both know: the card, the keys and the messages."""
