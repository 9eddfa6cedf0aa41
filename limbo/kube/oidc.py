"""The kubeconfig's `auth-provider: oidc`: renews an expired ID token, and stores the new tokens as kubectl does.

Many providers accept a refresh token only once. If its successor were not stored, kubectl would be signed out.
"""

from __future__ import annotations

import base64
import fcntl
import logging
import os
import ssl
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote_plus

import msgspec
import requests
import yaml

from limbo.atomic_file import replace_file
from limbo.kube.errors import ConfigError
from limbo.kube.kubeconfig import KubeconfigContext, read_user

log = logging.getLogger(__name__)

TIMEOUT = 20
EXPIRY_MARGIN = 10  # seconds, as in kubectl
# The newest tokens that could not be stored, as in a read-only Secret. The key is the file's refresh token.
_unstored: dict[str, dict[str, str]] = {}


class _Claims(msgspec.Struct):
    exp: float


class _Provider(msgspec.Struct):
    token_endpoint: str


class _Tokens(msgspec.Struct):
    id_token: str = ""
    refresh_token: str = ""


def id_token(context: KubeconfigContext) -> str:
    """Return an ID token that has not expired."""
    path, name = Path(context.user_file).resolve(), context.user_name
    try:
        with _locked(path.parent):
            # kubectl, or another Limbo process, may have renewed the tokens since the file was loaded.
            stored = (read_user(path, name).auth_provider or {}).get("config") or {}
            key = str(stored.get("refresh-token", ""))
            config = {setting: str(value) for setting, value in stored.items()} | _unstored.get(key, {})
            if not _is_valid(config.get("id-token", "")):
                tokens = _renew(config, path.parent)
                renewed = {"id-token": tokens.id_token, "refresh-token": tokens.refresh_token}
                config |= {setting: value for setting, value in renewed.items() if value}
                _keep(path, name, key, {setting: config[setting] for setting in renewed if setting in config})
                if not tokens.id_token:
                    raise ValueError("the provider returned no ID token")
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise ConfigError(
            f"Cannot renew the OIDC token of context {context.name!r}: {error}. Sign in again, or use an exec plugin."
        ) from None
    return config["id-token"]


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Lock the folder, because the file itself is replaced."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _is_valid(token: str) -> bool:
    try:
        _, claims, _ = token.split(".")
        expires = msgspec.json.decode(base64.urlsafe_b64decode(claims + "=="), type=_Claims).exp
    except (ValueError, msgspec.DecodeError):
        return False
    return time.time() + EXPIRY_MARGIN < expires


def _renew(config: Mapping[str, str], folder: Path) -> _Tokens:
    if missing := [key for key in ("idp-issuer-url", "client-id", "refresh-token") if not config.get(key)]:
        raise ValueError(f"it has expired, and the kubeconfig has no {missing[0]}")
    client, secret = config["client-id"], config.get("client-secret", "")
    form = {"grant_type": "refresh_token", "refresh_token": config["refresh-token"]}
    with requests.Session() as http, tempfile.NamedTemporaryFile() as authority:
        authority.write(base64.b64decode(config.get("idp-certificate-authority-data", "")))
        authority.flush()
        named = config.get("idp-certificate-authority") and str(folder / config["idp-certificate-authority"])
        verify = authority.name if authority.tell() else named or ssl.get_default_verify_paths().cafile or True
        metadata = f"{config['idp-issuer-url'].rstrip('/')}/.well-known/openid-configuration"
        found = http.get(metadata, verify=verify, timeout=TIMEOUT)
        found.raise_for_status()
        endpoint = msgspec.json.decode(found.content, type=_Provider).token_endpoint
        # Providers differ in where they want the client's identity, so kubectl tries the header and then the form.
        in_form = {"client_id": client} | ({"client_secret": secret} if secret else {})
        for auth, more in (((quote_plus(client), quote_plus(secret)), {}), (None, in_form)):
            answer = http.post(endpoint, form | more, auth=auth, verify=verify, timeout=TIMEOUT, allow_redirects=False)
            if answer.status_code == 200:
                return msgspec.json.decode(answer.content, type=_Tokens)
    raise ValueError(f"the provider refused the refresh token with status {answer.status_code}")


def _keep(path: Path, user: str, key: str, tokens: dict[str, str]) -> None:
    try:
        _store(path, user, tokens)
        _unstored.pop(key, None)
    except (OSError, LookupError) as error:
        _unstored[key] = tokens
        log.warning("Cannot store the new OIDC tokens in %s (%s). The next run may need a new sign-in.", path, error)


def _store(path: Path, user: str, tokens: Mapping[str, str]) -> None:
    """Edit the YAML nodes, so that every other value keeps its spelling. As with kubectl, comments are lost."""
    if not os.access(path, os.W_OK):
        raise PermissionError("it is read-only")
    root = yaml.compose(path.read_bytes(), yaml.SafeLoader)
    assert isinstance(root, yaml.MappingNode)  # `read_user` has just parsed it
    node = {_fields(entry)["name"].value: entry for entry in _fields(root)["users"].value}[user]
    for key in ("user", "auth-provider", "config"):
        node = _fields(node)[key]
    node.value = [pair for pair in node.value if pair[0].value not in tokens]
    node.value += [(_string(key), _string(value)) for key, value in tokens.items()]
    root.flow_style = False  # kubectl reads a file that starts with "{" as strict JSON
    replace_file(path, yaml.serialize(root, encoding="utf-8", width=2**20), keep_permissions=True)


def _fields(node: yaml.Node) -> dict[str, yaml.Node]:
    return {key.value: value for key, value in node.value}


def _string(text: str) -> yaml.Node:
    return yaml.ScalarNode("tag:yaml.org,2002:str", text)
