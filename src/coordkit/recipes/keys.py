"""Turns a key, which may be any text, into the name of a node."""

import hashlib
from urllib.parse import quote

from coordkit.base.paths import child_of
from coordkit.client.core.requests import normal_path

_LONGEST_NAME = 200


def node_name(key: str) -> str:
    """Different for each key. Stored marks depend on this never changing."""
    if not isinstance(key, str):
        raise TypeError(f"a key must be a str, not {type(key).__name__}")
    name = quote(key, safe=":", errors="surrogatepass")
    if name.strip(".") and len(name) <= _LONGEST_NAME:
        return name
    return f"{name[:64]}#{hashlib.sha256(name.encode()).hexdigest()}"


def keyed_path(path: str, key: str | None) -> str:
    """The suffix keeps the node apart from a user's own, and from the contenders at `path` itself."""
    return path if key is None else child_of(normal_path(path), f"{node_name(key)}#key")
