"""Serves mock clusters on loopback. Cluster N is the context cN."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import uvloop
from aiohttp import web

from bench.mock import control
from bench.mock.api import Api
from bench.mock.cluster import Cluster
from bench.mock.kinds import catalog
from limbo.kube import open_files


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.mock", description=__doc__)
    parser.add_argument("--kubeconfig", type=Path, required=True, help="the file to write")
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--clusters", type=int, default=1)
    parser.add_argument("--objects", type=int, default=10_000, help="in each cluster")
    parser.add_argument("--kinds", type=int, default=100)
    options = parser.parse_args()
    open_files.raise_limit()
    kinds = catalog(options.objects, options.kinds)
    api = Api(kinds, {f"c{number}": Cluster(number, kinds) for number in range(options.clusters)})
    url = f"http://127.0.0.1:{options.port}"
    kubeconfig = {
        "current-context": "c0",
        "contexts": [{"name": name, "context": {"cluster": name}} for name in api.clusters],
        "clusters": [{"name": name, "cluster": {"server": f"{url}/{name}"}} for name in api.clusters],
    }
    options.kubeconfig.write_text(json.dumps({"apiVersion": "v1", "kind": "Config"} | kubeconfig))
    app = web.Application()
    app.add_routes([*control.routes(api), web.route("*", "/{path:.*}", api.handle)])
    web.run_app(
        app,
        host="127.0.0.1",
        port=options.port,
        backlog=4096,
        handler_cancellation=True,  # so that a dropped watch is noticed
        shutdown_timeout=0.1,
        access_log=None,
        loop=uvloop.new_event_loop(),
    )


if __name__ == "__main__":
    main()
