"""`tiffin serve`: the HTTP service."""

import ipaddress
import os
import socket

import uvicorn

from tiffin.errors import TiffinError
from tiffin.progress import say
from tiffin.serving.http import make_app
from tiffin.serving.service import Service
from tiffin.workspace import Workspace

TOKEN_VARIABLE = "TIFFIN_TOKEN"


def serve(workspace: Workspace, host: str = "127.0.0.1", port: int = 8000) -> None:
    """Answer requests until SIGTERM or SIGINT, then finish those in hand. Port 0 takes a free one."""
    address = _address(host)
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not token and not address.is_loopback:
        raise TiffinError(f"Other machines can reach {host}. Set {TOKEN_VARIABLE} to the token that callers must send.")
    with Service(workspace) as service:
        family = socket.AF_INET6 if address.version == 6 else socket.AF_INET
        try:
            listener = socket.create_server((str(address), port), family=family)
        except OSError as error:
            raise TiffinError(f"Cannot listen on {host}, port {port}: {error.strerror}") from None
        # Connections inherit this. Without it, a reply's body waits 40 ms behind its headers.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if not workspace.config.kafka.brokers:
            say("Kafka is not configured, so unknown contexts keep their coarser answers.")
        name = f"[{address}]" if address.version == 6 else address
        say(f"Serving on http://{name}:{listener.getsockname()[1]}")
        app = make_app(service, token)
        config = uvicorn.Config(app, log_level="warning", access_log=False, timeout_graceful_shutdown=10)
        uvicorn.Server(config).run([listener])


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    """No name is looked up, so what is checked is what is bound."""
    try:
        return ipaddress.ip_address("127.0.0.1" if host == "localhost" else host)
    except ValueError:
        raise TiffinError(f'--host takes an IP address, such as 127.0.0.1, and not "{host}".') from None
