"""The schemas of requests and replies."""
