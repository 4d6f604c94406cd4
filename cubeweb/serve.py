"""The web process, on the listening sockets whose descriptors are its arguments."""

import socket
import sys

import uvicorn
from django.conf import settings

from cubeweb.asgi import application


def configuration() -> uvicorn.Config:
    return uvicorn.Config(
        application,
        lifespan="off",
        ws="websockets-sansio",
        ws_max_size=settings.MAX_BODY_BYTES,
        ws_ping_timeout=None,  # A client whose own reader is slow, as with `| less`, answers pings late.
        ws_per_message_deflate=False,
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=30,
        timeout_graceful_shutdown=1,
    )


def main() -> None:
    uvicorn.Server(configuration()).run(
        [socket.socket(fileno=int(descriptor)) for descriptor in sys.argv[1:]]
    )


if __name__ == "__main__":
    main()
