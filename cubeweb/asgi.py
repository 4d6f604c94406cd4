import os
from typing import cast

import django
from channels.routing import ProtocolTypeRouter, URLRouter
from django.urls import path, re_path
from starlette.types import ASGIApp

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "cubeweb.settings")
django.setup(set_prefix=False)

from apps.accounts.revocation import Revocable  # noqa: E402  These need Django to be set up.
from apps.accounts.sockets import Refuse  # noqa: E402
from apps.common.bodies import BoundedBodies  # noqa: E402
from apps.common.handler import Handler  # noqa: E402
from apps.common.rates import RateLimited  # noqa: E402
from apps.console.consumers import LiveConsumer  # noqa: E402
from apps.e2b.hosts import SdkHosts  # noqa: E402
from apps.e2b.routing import E2BRoutes  # noqa: E402
from apps.ports.proxy import PortProxy  # noqa: E402
from apps.ports.tunnels import TunnelConsumer  # noqa: E402
from apps.sandboxes.for_guests.consumers import ExecConsumer, ShellConsumer, SshConsumer  # noqa: E402
from apps.sandboxes.for_nodes.heartbeats import RoutineHeartbeats  # noqa: E402
from cubespec import jobs, manifests  # noqa: E402

UPLOADS = "|".join(
    [
        r"/api/v1/(sandboxes/[^/]+/(files|folder)|uploads)/",
        r"/node/v1/(sandboxes|held|results)/[^/]+/blobs/[^/]+/",
    ]
)
FORM_BYTES = 256 << 10  # Beside its file.
BODY_LIMITS = {
    **dict.fromkeys(("/api/v1/apply/", "/apply/"), manifests.MAX_BYTES + FORM_BYTES),
    "/jobs/new/": jobs.MAX_VARIABLE_BYTES + FORM_BYTES,
}

websocket_routes = [
    path("ws/live/", LiveConsumer.as_asgi()),
    path("api/v1/sandboxes/<str:reference>/exec/", ExecConsumer.as_asgi()),
    path("ws/shell/<str:reference>/", ShellConsumer.as_asgi()),
    path("api/v1/sandboxes/<str:reference>/ssh/", SshConsumer.as_asgi()),
    re_path(
        r"^api/v1/(?P<collection>sandboxes|services|deployments)/(?P<reference>[^/]+)/tunnel/$",
        TunnelConsumer.as_asgi(),
    ),
    re_path("", Refuse.as_asgi()),
]
bounded = BoundedBodies(RoutineHeartbeats(Handler()), streamed_puts=UPLOADS, limits=BODY_LIMITS)
own_routes = ProtocolTypeRouter(
    {"http": Revocable(E2BRoutes(cast(ASGIApp, bounded))), "websocket": URLRouter(websocket_routes)}
)
limited = RateLimited(own_routes)
application = SdkHosts(limited, PortProxy(limited))
