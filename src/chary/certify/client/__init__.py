"""The party with the private input and the secret key."""
