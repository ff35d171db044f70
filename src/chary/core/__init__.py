"""What all five tools share. Nothing here imports a tool."""
