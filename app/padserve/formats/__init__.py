"""Bytes to requests and replies to bytes, shared by the server and the client."""
