"""The aiohttp application: its routes, access check and connection limit.

aiohttp serves a websocket and HTTP bodies on one port.
"""

from aiohttp import web
from aiohttp.typedefs import Handler

from vla_ros.core.errors import BusyError
from vla_ros.families.registry import find_family
from vla_ros.serving.access import Access
from vla_ros.serving.action_routes import ActionRoutes
from vla_ros.serving.cameras import CameraNames
from vla_ros.serving.engine import Engine, explain
from vla_ros.serving.limits import Limits
from vla_ros.serving.openpi_route import OpenPiRoute

_HEALTH_PATHS = ("/healthz", "/health")  # open to any probe, and answered even when full


def make_application(
    engine: Engine, cameras: CameraNames, access: Access, limits: Limits
) -> web.Application:
    connections = 0

    async def admit(request: web.Request, handler: Handler) -> web.StreamResponse:
        nonlocal connections
        if request.path in _HEALTH_PATHS:
            return await handler(request)
        if refusal := access.refusal(request):
            return _error(*refusal)
        if connections >= limits.connections:
            raise BusyError(
                f"{connections} clients are connected already. Close one, or start the server "
                "with a higher --max-connections."
            )
        connections += 1
        try:
            return await handler(request)
        finally:
            connections -= 1

    @web.middleware
    async def gate(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            return await admit(request, handler)
        except BusyError as error:
            return _error(503, explain(error))
        except (web.HTTPNotFound, web.HTTPMethodNotAllowed):
            return _error(404, "There is no such route. The manual's page on serving lists them.")

    async def healthz(request: web.Request) -> web.Response:
        engine.require_policy()
        return web.Response(text="OK\n")

    application = web.Application(middlewares=[gate], client_max_size=limits.http_body_bytes + 1)
    openpi = OpenPiRoute(engine, cameras, limits)
    application.on_shutdown.append(openpi.close_all)
    routes = [web.get("/", openpi.handle), web.get("/healthz", healthz)]
    if (family := find_family(engine.info.family)) and family.has_action_routes:
        actions = ActionRoutes(engine, limits)
        routes += [
            web.get("/health", actions.health),
            web.get("/props", actions.props),
            web.post("/v1/actions", actions.actions),
        ]
    application.add_routes(routes)
    return application


def _error(status: int, message: str) -> web.Response:
    return web.json_response({"error": message}, status=status)
