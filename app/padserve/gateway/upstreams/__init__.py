"""The clients of a model server, and what is known of its health."""
