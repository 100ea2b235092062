"""The server that textmill starts: Prefect's own, but it waits for a locked database.

Prefect answers 503 when a request that has read from SQLite wants to write while another does.
Its Python client then asks again. Its UI does not, so the click would be lost.
"""

import asyncio
import gc
import os
import socket
import sys
import time
from http import HTTPStatus

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send

RETRY_SECONDS = 10
PAUSE_SECONDS = 0.1


def retrying_503(app: ASGIApp, seconds: float = RETRY_SECONDS) -> ASGIApp:
    """Retries a request that is answered with 503. After `seconds`, the client gets that answer."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await app(scope, receive, send)
        request = [await receive()]
        while request[-1].get("more_body"):
            request.append(await receive())
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            if await _try_request(app, dict(scope), _replaying(request, receive), send):
                return
            await asyncio.sleep(PAUSE_SECONDS)
        await app(scope, _replaying(request, receive), send)

    return serve


def _replaying(request: list[Message], receive: Receive) -> Receive:
    remaining = iter(request)

    async def replay() -> Message:
        return next(remaining, None) or await receive()

    return replay


async def _try_request(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> bool:
    """Returns whether the client was answered. A 503 is held back."""
    is_unavailable = False

    async def send_unless_unavailable(message: Message) -> None:
        nonlocal is_unavailable
        is_unavailable |= message.get("status") == HTTPStatus.SERVICE_UNAVAILABLE
        if not is_unavailable:
            await send(message)

    try:
        await app(scope, receive, send_unless_unavailable)
    except Exception:  # Starlette raises an error again once it has answered it
        if not is_unavailable:
            raise
    return not is_unavailable


def _listen(port: int) -> socket.socket:
    """Prints the API's URL. All that is printed after that goes to the standard error."""
    listener = socket.create_server(("127.0.0.1", port))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # Connections inherit it.
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/api", flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    return listener


def main(port: int, is_temporary: bool) -> None:
    """A temporary server has no UI and no scheduler."""
    listener = _listen(port)
    gc.set_threshold(200_000)  # Collecting among the objects of imports takes a fifth of the time.
    from prefect.server.api.server import create_app
    from prefect.settings import get_current_settings

    settings = get_current_settings().server
    config = uvicorn.Config(
        retrying_503(create_app(ephemeral=is_temporary, final=True)),
        log_level=settings.logging_level.lower(),
        timeout_keep_alive=settings.api.keepalive_timeout,
        ws_ping_interval=settings.api.websocket_ping_interval,
        ws_ping_timeout=settings.api.websocket_ping_timeout,
    )
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main(int(sys.argv[1]), "--temporary" in sys.argv)
