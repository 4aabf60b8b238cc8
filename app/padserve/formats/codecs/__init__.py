"""msgpack and JSON, and the choice between them."""
