"""Finds, reads and merges kubeconfig files as kubectl does.

The `kubernetes` package's loader takes longer to import than a small scan takes to run, quotes the file (tokens
included) in its errors, and carries on without credentials when it cannot get any.
"""

from __future__ import annotations

import functools
import os
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

import msgspec
import yaml
from msgspec import Struct, field

from limbo.kube.errors import ConfigError

IN_CLUSTER = "in-cluster"
SERVICE_ACCOUNT_DIR = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_TRUE_OR_FALSE = frozenset("tTfF")
# Characters that are often pasted from a chat or a wiki, and that an editor does not show.
_PASTED = {
    b"```": "Remove the lines with ```.",
    b"\xc2\xa0": "Replace its non-breaking spaces with plain ones.",
    b"\n\t": "Indent with spaces, not tabs.",
}

T = TypeVar("T")


class Variable(Struct):
    name: str
    value: str = ""


class Exec(Struct, rename="camel"):
    command: str
    api_version: str = "client.authentication.k8s.io/v1"
    args: list[str] = []
    env: list[Variable] = []
    install_hint: str = ""
    interactive_mode: str = "IfAvailable"
    provide_cluster_info: bool = False


class Server(Struct, rename="kebab", omit_defaults=True):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: list[dict[str, Any]] = []


class User(Struct, rename="kebab"):
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    username: str = ""
    password: str = ""
    exec: Exec | None = None
    auth_provider: dict[str, Any] | None = None
    as_user: str = field(default="", name="as")
    as_groups: list[str] = []

    def __repr__(self) -> str:
        return "User(…)"


class KubeconfigContext(Struct):
    """One context, with its cluster and user looked up and their paths made absolute."""

    name: str
    cluster: Server
    user: User
    namespace: str = ""
    user_file: str = ""  # the kubeconfig file that defines the user
    user_name: str = ""


class _Choice(Struct):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Entry(Struct):
    name: str = ""
    cluster: dict[str, Any] = {}
    user: dict[str, Any] = {}
    context: dict[str, Any] = {}


class _File(Struct, rename="kebab"):
    current_context: str = ""
    clusters: list[_Entry] = []
    users: list[_Entry] = []
    contexts: list[_Entry] = []


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Reads numbers and dates as strings, so that a name such as 007 stays as it is written."""

    yaml_implicit_resolvers = {
        first: [
            (tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge")) or first in _TRUE_OR_FALSE
        ]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def load_context(kubeconfig: str | None, name: str | None) -> KubeconfigContext:
    paths = _paths(kubeconfig)
    if not paths:
        return _in_cluster(name)
    files = {path: _read(path) for path in paths}
    where = ", ".join(map(str, files))
    contexts, clusters, users = (_merged(files, section) for section in ("contexts", "clusters", "users"))
    if not contexts:
        raise ConfigError(f"The kubeconfig {where} has no contexts. Name another file with --kubeconfig.")
    name = name or next((file.current_context for file in files.values() if file.current_context), "")
    if name not in contexts:
        fault = f"has no context {name!r}" if name else "has no current context"
        raise ConfigError(f"The kubeconfig {where} {fault}. Pass --context with one of: {_closest(name, contexts)}.")
    path, entry = contexts[name]
    choice = _convert(entry.context, _Choice, path, f"context {name!r}")
    for section, wanted, known in (("cluster", choice.cluster, clusters), ("user", choice.user, users)):
        if wanted not in known and (wanted or section == "cluster"):
            raise ConfigError(
                f"Context {name!r} uses the {section} {wanted!r}, which is not in {where}. Add it, or pass --context."
            )
    user = _user(*users[choice.user]) if choice.user else User()
    server = _server(*clusters[choice.cluster])
    _move_login(server, user)
    user_file = str(users[choice.user][0]) if choice.user else ""
    return KubeconfigContext(name, server, user, choice.namespace, user_file, choice.user)


def read_user(path: Path, name: str) -> User:
    return next((_user(path, entry) for entry in reversed(_read(path).users) if entry.name == name), User())


def context_names(kubeconfig: str | None) -> list[str]:
    return sorted(_merged({path: _read(path) for path in _paths(kubeconfig)}, "contexts"))


def default_context(kubeconfig: str) -> str | None:
    """Return the file's current context, or else its only one."""
    file = _read(_absolute(kubeconfig))
    return file.current_context or (file.contexts[0].name if len(file.contexts) == 1 else None)


def file_stamps(kubeconfig: str | None) -> object:
    """Return a value that changes whenever one of the kubeconfig's files does."""
    try:
        return [(path, file_stamp(path)) for path in _paths(kubeconfig)]
    except ConfigError:
        return None


def file_stamp(path: str | Path) -> object:
    try:
        found = os.stat(_absolute(path))
    except OSError as error:
        return error.errno
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def _paths(kubeconfig: str | None) -> list[Path]:
    """Return the files to read. All that the caller names must exist, but only one of those in KUBECONFIG."""
    if kubeconfig:
        return [_absolute(part) for part in kubeconfig.split(os.pathsep) if part]
    listed = [_absolute(part) for part in os.environ.get("KUBECONFIG", "").split(os.pathsep) if part]
    found = [path for path in listed or [_absolute("~/.kube/config")] if os.path.exists(path)]
    if listed and not found:
        raise ConfigError(f"KUBECONFIG names no file that exists ({os.environ['KUBECONFIG']}). Correct or unset it.")
    return found


def _absolute(path: str | Path) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def _in_cluster(name: str | None) -> KubeconfigContext:
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    if not host or name not in (None, "", IN_CLUSTER):
        raise ConfigError("There is no kubeconfig at ~/.kube/config. Name one with --kubeconfig or KUBECONFIG.")
    token, namespace = SERVICE_ACCOUNT_DIR / "token", SERVICE_ACCOUNT_DIR / "namespace"
    if not os.path.exists(token):
        raise ConfigError(f"This pod has no token at {token}. Set automountServiceAccountToken, or pass --kubeconfig.")
    address = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    server = Server(address, certificate_authority=str(SERVICE_ACCOUNT_DIR / "ca.crt"))
    home = namespace.read_text().strip() if os.access(namespace, os.R_OK) else ""
    return KubeconfigContext(IN_CLUSTER, server, User(token_file=str(token)), home)


def _read(path: Path) -> _File:
    try:
        text = path.read_bytes()
    except OSError as error:
        raise ConfigError(
            f"Cannot read the kubeconfig {path}: {error.strerror}. Name a readable file with --kubeconfig."
        ) from None
    return _parse(path, text)


@functools.lru_cache(maxsize=8)  # each cluster of a fleet loads the file that has all their contexts
def _parse(path: Path, text: bytes) -> _File:
    try:
        documents = yaml.load_all(text, _Loader)
        document = _tidy(next((found for found in documents if found is not None), {}))
    except yaml.reader.ReaderError as error:
        raise ConfigError(f"The kubeconfig {path} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        # The error's own text quotes the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        fix = next((fix for sign, fix in _PASTED.items() if sign in text), "Correct it, or get a new copy.")
        raise ConfigError(f"The kubeconfig {path} is not valid YAML{place}. {fix}") from None
    return _convert(document, _File, path, "its top level")


def _tidy(node: object) -> object:
    """Drop null values, which kubectl writes for empty fields."""
    if isinstance(node, dict):
        return {str(key): _tidy(value) for key, value in node.items() if value is not None}
    if isinstance(node, list):
        return [_tidy(item) for item in node if item is not None]
    return node


def _convert(node: object, shape: type[T], path: Path, part: str) -> T:
    try:
        return msgspec.convert(node, shape, strict=False)
    except msgspec.ValidationError as error:
        raise ConfigError(
            f"The kubeconfig {path} is malformed in {part}: {error}. Correct it, or get a new copy."
        ) from None


def _merged(files: dict[Path, _File], section: str) -> dict[str, tuple[Path, _Entry]]:
    """Return one section's entries by name. The first file that defines a name wins."""
    return {entry.name: (path, entry) for path, file in reversed(files.items()) for entry in getattr(file, section)}


def _closest(name: str, known: dict[str, Any]) -> str:
    from difflib import get_close_matches

    return ", ".join(get_close_matches(name, known, n=8, cutoff=0))


def _beside(config: Path, name: str) -> str:
    return name and str(config.parent / os.path.expanduser(name))


def _server(path: Path, entry: _Entry) -> Server:
    server = _convert(entry.cluster, Server, path, f"cluster {entry.name!r}")
    server.certificate_authority = _beside(path, server.certificate_authority)
    server.server = _address(server.server, ("https", "http"), f"Cluster {entry.name!r} in {path} has no valid server")
    if server.proxy_url:
        fault = f"Cluster {entry.name!r} in {path} has no valid proxy-url"
        server.proxy_url = _address(server.proxy_url, ("http", "https", "socks5"), fault)
    return server


def _move_login(server: Server, user: User) -> None:
    """Move a password out of the server's URL, because the URL is stored, shown and quoted in alerts."""
    parts = urlsplit(server.server)
    if parts.username is not None:
        server.server = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        if not user.username:
            user.username, user.password = unquote(parts.username), unquote(parts.password or "")


def _address(url: str, schemes: tuple[str, ...], fault: str) -> str:
    url = url.strip() if "://" in url else f"{schemes[0]}://{url.strip()}"
    try:
        parts = urlsplit(url)
        if parts.scheme in schemes and parts.hostname and parts.port != 0 and " " not in url:
            return url.rstrip("/")
    except ValueError:
        pass
    raise ConfigError(f"{fault}. Write it as {' or '.join(f'{scheme}://HOST:PORT' for scheme in schemes)}.")


def _user(path: Path, entry: _Entry) -> User:
    user = _convert(entry.user, User, path, f"user {entry.name!r}")
    user.token_file = _beside(path, user.token_file)
    user.client_certificate = _beside(path, user.client_certificate)
    user.client_key = _beside(path, user.client_key)
    if user.exec and os.sep in user.exec.command:
        user.exec.command = _beside(path, user.exec.command)
    return user
