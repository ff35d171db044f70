"""Many rounds between machines, over HTTP or HTTPS."""
