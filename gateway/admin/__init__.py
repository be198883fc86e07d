"""What admins reach: the control socket, the HTTP API, the console and metrics."""
