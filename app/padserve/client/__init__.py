"""Clients with the keywords, results and exceptions of the calls in process."""

from padserve.client.clients import AsyncClient, Client

__all__ = ["AsyncClient", "Client"]
