import asyncio

import httpx
import pytest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from textmill.flows.prefect.server import retrying_503


def post_to_failing_app(failures, status, seconds=60):
    """Returns the answer of an app that fails as Prefect's does, and the bodies that it got."""
    bodies = []

    async def save(request):
        bodies.append(await request.body())
        if len(bodies) <= failures:
            raise OSError("locked")
        return Response("saved")

    async def pieces():
        yield b"in two "
        yield b"pieces"

    async def post():
        handlers = {Exception: lambda *_: Response("failed", status)}
        app = Starlette(routes=[Route("/", save, methods=["POST"])], exception_handlers=handlers)
        transport = httpx.ASGITransport(retrying_503(app, seconds), raise_app_exceptions=False)
        async with httpx.AsyncClient(transport=transport) as client:
            return await client.post("http://127.0.0.1/", content=pieces())

    answer = asyncio.run(post())
    return (answer.status_code, answer.text), bodies


@pytest.mark.parametrize("failures", [0, 2])
def test_a_refused_request_is_repeated_whole_until_it_is_answered(failures):
    assert post_to_failing_app(failures, 503) == (
        (200, "saved"),
        [b"in two pieces"] * (failures + 1),
    )


def test_another_error_is_not_repeated():
    assert post_to_failing_app(1, 500) == ((500, "failed"), [b"in two pieces"])


def test_a_lasting_refusal_reaches_the_client():
    assert post_to_failing_app(1000, 503, seconds=0.2)[0] == (503, "failed")
