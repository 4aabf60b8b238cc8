"""The HTTP door: routes, and how bytes pass between them and the sockets."""
