"""The party with the model: a compiled service, its sessions and its rehearsals."""
