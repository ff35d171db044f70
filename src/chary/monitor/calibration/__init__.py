"""What a monitor learns from honest traffic, and the file that holds it."""
