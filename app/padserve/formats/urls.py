"""The address of a model server, as an operator types it."""

import re
from typing import Any, Literal
from urllib.parse import urlsplit

from padserve.formats.grpc import check_installed

Protocol = Literal["http", "grpc"]
_SCHEMES = ("http", "https", "grpc", "grpcs")
_HOST = re.compile(r"(?:[\w.-]+|\[[\w:.%]+\])(?::\d*)?")
_ROUTE = re.compile(r"/v2/(?:models|health|repository)(?:/|$)", re.IGNORECASE)


def protocol_of(url: str) -> Protocol:
    return "grpc" if url.startswith("grpc") else "http"


def read_urls(value: Any) -> tuple[str, ...]:
    """The addresses in `value`, which is one URL or a list of replicas."""
    given = [value] if isinstance(value, str) else value
    if not isinstance(given, list | tuple) or not all(isinstance(text, str) for text in given):
        raise ValueError("must be a URL, or a list of them")
    return tuple(dict.fromkeys(map(read_url, given)))


def read_url(text: str) -> str:
    """Checks and normalises a URL. No message quotes it, since it might hold a password."""
    text = text.strip()
    if re.search(r"[${}]", text):
        raise ValueError("must not hold a ${VARIABLE}, which is not expanded")
    if re.search(r"\s", text):
        raise ValueError("must not hold a space; give replicas as a list")
    if text.count("://") > 1 or re.search(r"://(?:https?|grpcs?):?//", text, re.IGNORECASE):
        raise ValueError("has a scheme twice; give one, and give replicas as a list")
    url = urlsplit(text)
    if url.scheme not in _SCHEMES or not url.hostname or url.port == 0:
        raise ValueError("must begin with http://, https://, grpc:// or grpcs://, and name a host")
    if "@" in url.netloc:
        raise ValueError("must not hold a user or a password; a key goes in api_key_env or --upstream-api-key")
    if not _HOST.fullmatch(url.netloc):
        raise ValueError("must name one host; give replicas as a list")
    is_grpc = protocol_of(url.scheme) == "grpc"
    if url.query or url.fragment or _ROUTE.search(url.path) or (is_grpc and url.path.strip("/")):
        raise ValueError("must be the server's own address, with no route such as /v2/models, and no query")
    if is_grpc:
        check_installed(f"{url.scheme}://")
    return f"{url.scheme}://{url.netloc}{url.path.rstrip('/').removesuffix('/v2')}"
