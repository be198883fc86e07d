"""The admins' listener."""

from dataclasses import asdict

from aiohttp import web

from gateway.admin.health import channel_health
from gateway.admin.monitor import Monitor
from gateway.admin.services import Services


def build_site(services: Services, monitor: Monitor) -> web.Application:
    async def healthz(_: web.Request) -> web.Response:
        channels = channel_health(services)
        ok = all(health.ok for health in channels.values())
        body = {"ok": ok, "channels": {name: asdict(one) for name, one in channels.items()}}
        return web.json_response(body, status=200 if ok else 503)

    app = web.Application()
    app.router.add_get("/healthz", healthz)
    return app
