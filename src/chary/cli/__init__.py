"""The `chary` command: argument parsing and printing only."""
