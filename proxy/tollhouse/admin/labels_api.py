"""/v1/labels."""

from collections.abc import Awaitable, Callable

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from tollhouse.admin.responses import json_response
from tollhouse.approvals import Approvals
from tollhouse.principal import Principal


def label_routes(approvals: Approvals, sign_in: Callable[[Request], Awaitable[Principal]]) -> list[Route]:
    async def list_labels(request: Request) -> Response:
        return json_response({"labels": await approvals.labels(await sign_in(request))})

    async def clear(request: Request) -> Response:
        person = await sign_in(request)
        return json_response(
            {"cleared": await approvals.clear_labels(request.path_params["subject"], person)}
        )

    # A subject may be a URL.
    return [Route("/v1/labels", list_labels), Route("/v1/labels/{subject:path}", clear, methods=["DELETE"])]
