"""The routes under /_/ that steer the mock, and that receive Limbo's alerts."""

from __future__ import annotations

from collections import defaultdict

from aiohttp import web

from bench.mock.api import Api
from bench.mock.kinds import Json
from bench.mock.scenarios import SCENARIOS


def routes(api: Api) -> web.RouteTableDef:
    table, alerts = web.RouteTableDef(), defaultdict[str, list[Json]](list)

    @table.get("/_/counts")
    async def counts(request: web.Request) -> web.Response:
        stores = (store for cluster in api.clusters.values() for store in cluster.stores.values())
        now = {
            "open": sum(len(store.watches) for store in stores),
            "objects": sum(cluster.size for cluster in api.clusters.values()),
        }
        return web.json_response({**api.counts, **now})

    @table.post("/_/delays")
    async def delays(request: web.Request) -> web.Response:
        api.latency, api.queue = await request.json()
        return web.json_response({})

    @table.post("/_/scenarios/{name}")
    async def scenario(request: web.Request) -> web.Response:
        args, kwargs = await request.json()
        for name in request.query.getall("cluster", list(api.clusters)):
            SCENARIOS[request.match_info["name"]](api.clusters[name], *args, **kwargs)
        return web.json_response({})

    @table.post("/_/alerts/{receiver}")
    async def receive(request: web.Request) -> web.Response:
        alerts[request.match_info["receiver"]].append(await request.json())
        return web.json_response({})

    @table.get("/_/alerts/{receiver}")
    async def received(request: web.Request) -> web.Response:
        return web.json_response(alerts[request.match_info["receiver"]])

    return table
