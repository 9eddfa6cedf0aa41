"""Serves mock clusters on loopback. Cluster N is the context cN."""

from __future__ import annotations

import argparse
import asyncio
import base64
import json
import ssl
import tempfile
from collections.abc import Collection
from pathlib import Path

import uvloop
from aiohttp import web

from bench.mock import control
from bench.mock.api import Api
from bench.mock.cluster import Cluster
from bench.mock.kinds import catalog
from dashboard.sandbox.keys import loopback_certificate
from limbo.kube import open_files


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.mock", description=__doc__)
    parser.add_argument("--kubeconfig", type=Path, required=True, help="the file to write")
    parser.add_argument("--port", type=int, required=True, help="for the Kubernetes API, over TLS")
    parser.add_argument("--control-port", type=int, required=True, help="for the routes under /_/, without TLS")
    parser.add_argument("--clusters", type=int, default=1)
    parser.add_argument("--objects", type=int, default=10_000, help="in each cluster")
    parser.add_argument("--kinds", type=int, default=100)
    options = parser.parse_args()
    open_files.raise_limit()
    kinds = catalog(options.objects, options.kinds)
    api = Api(kinds, {f"c{number}": Cluster(number, kinds) for number in range(options.clusters)})
    certificate, key = loopback_certificate()
    _write_kubeconfig(options.kubeconfig, api.clusters, options.port, certificate)
    uvloop.run(_serve(api, options.port, options.control_port, _tls(certificate + key)))


def _write_kubeconfig(path: Path, names: Collection[str], port: int, certificate: bytes) -> None:
    trust = {"certificate-authority-data": base64.b64encode(certificate).decode()}
    servers = {name: trust | {"server": f"https://127.0.0.1:{port}/{name}"} for name in names}
    kubeconfig = {
        "current-context": "c0",
        "contexts": [{"name": name, "context": {"cluster": name}} for name in names],
        "clusters": [{"name": name, "cluster": server} for name, server in servers.items()],
    }
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "Config"} | kubeconfig))


def _tls(pair: bytes) -> ssl.SSLContext:
    """Return a server's context. Without TLS, a watch would cost Limbo much less memory than a real one does."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(pair)
        context.load_cert_chain(file.name)
    return context


async def _serve(api: Api, port: int, control_port: int, tls: ssl.SSLContext) -> None:
    app = web.Application()
    app.add_routes([*control.routes(api), web.route("*", "/{path:.*}", api.handle)])
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None)  # so that a dropped watch is noticed
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls, backlog=4096).start()
    await web.TCPSite(runner, "127.0.0.1", control_port).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    main()
