"""Stores one API token for each server, and chooses the token that may be sent to a server."""

from __future__ import annotations

import os
from pathlib import Path

import msgspec

from limbo.atomic_file import replace_file
from limbo.config.errors import UsageError
from limbo.config.urls import HTTP, split_url

_DEFAULT_PORTS = {"http": 80, "https": 443}


def normalized(url: str) -> str:
    """Return the one spelling of a server's URL. The scheme, host, port and path all identify the server."""
    parts = split_url(url, HTTP) if url.isascii() and url.isprintable() and " " not in url else None
    if not parts or not parts.hostname or "@" in parts.netloc or parts.query or parts.fragment:
        raise UsageError("That is not a server's URL. Write it like https://limbo.example.com, with no credentials.")
    host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
    port = "" if parts.port in (None, _DEFAULT_PORTS[parts.scheme]) else f":{parts.port}"
    return f"{parts.scheme}://{host}{port}{parts.path.rstrip('/')}"


def path() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "limbo" / "tokens.json"


def stored() -> dict[str, str]:
    """Return the tokens by server URL."""
    try:
        return msgspec.json.decode(path().read_bytes(), type=dict[str, str])
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise UsageError(f"Cannot read {path()}: {error.strerror}. Check its permissions.") from None
    except msgspec.DecodeError:
        raise UsageError(f"{path()} is damaged. Delete it, and run `limbo login` again.") from None


def store(url: str, token: str) -> None:
    content = msgspec.json.format(msgspec.json.encode(stored() | {url: token}))
    try:
        path().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        replace_file(path(), content)
    except OSError as error:
        raise UsageError(f"Cannot write {path()}: {error.strerror}. Set LIMBO_TOKEN instead.") from None


def from_environment(url: str) -> str:
    """Return LIMBO_TOKEN, unless LIMBO_SERVER says that it belongs to another server."""
    owner = os.environ.get("LIMBO_SERVER")
    return "" if owner and normalized(owner) != url else os.environ.get("LIMBO_TOKEN", "").strip()


def token_for(url: str) -> str:
    if token := from_environment(url) or stored().get(url):
        return token
    raise UsageError(f"There is no token for {url}. Run `limbo login {url}`, or set LIMBO_SERVER and LIMBO_TOKEN.")
