"""The service's OpenAPI description."""

import functools
import re
from dataclasses import dataclass
from typing import Any

import msgspec

from mimoagent.runner.pool.site import Weights
from mimoagent.trainers.service import wire
from mimoagent.version import __version__

_JSON = "application/json"
_SESSION = "/v1/sessions/{session}"
_PARAMETERS = {"session": {"type": "string"}, "request": {"type": "integer", "minimum": 0}}
_REFUSALS = {
    400: "The request cannot be used, or the config does not allow it.",
    401: "The token is missing or wrong.",
    404: "The session has ended.",
    413: "The body is larger than the service allows.",
    429: "The service is full. Send the request again after `Retry-After` seconds.",
    500: "The service failed.",
}


@dataclass(frozen=True, slots=True)
class _Operation:
    method: str
    path: str
    summary: str
    takes: Any = None
    gives: Any = None
    status: int = 200
    refusals: tuple[int, ...] = ()


_OPERATIONS = {
    "openSession": _Operation(
        "post",
        "/v1/sessions",
        "Opens a session and streams its events, one a line. Closing the stream cancels its requests.",
        gives=wire.Event,
        refusals=(429,),
    ),
    "renewSession": _Operation("get", _SESSION, "Renews the lease.", gives=wire.State, refusals=(404,)),
    "closeSession": _Operation(
        "delete",
        _SESSION,
        "Cancels its requests, and answers once their sandboxes are gone.",
        status=204,
        refusals=(404,),
    ),
    "submit": _Operation(
        "post",
        f"{_SESSION}/requests",
        "Queues a group for the stream.",
        wire.Submission,
        status=202,
        refusals=(400, 404, 413, 429),
    ),
    "cancel": _Operation(
        "delete",
        f"{_SESSION}/requests/{{request}}",
        "Cancels it, and answers once its sandboxes are gone.",
        status=204,
        refusals=(404,),
    ),
    "pause": _Operation("post", "/v1/pause", "Holds new model calls of all sessions.", gives=Weights),
    "resume": _Operation(
        "post", "/v1/resume", "Lets all sessions go on.", wire.Resumption, Weights, refusals=(400, 413)
    ),
    "stats": _Operation(
        "get", "/v1/stats", "The figures of all sessions since the start.", gives=dict[str, float]
    ),
    "health": _Operation("get", "/health", "Says that the service is running.", gives=wire.Health),
    "describe": _Operation("get", "/openapi.json", "This description.", gives=dict[str, Any]),
}


@functools.cache
def description() -> dict[str, Any]:
    types = [
        wire.Problem,
        *(kind for each in _OPERATIONS.values() for kind in (each.takes, each.gives) if kind),
    ]
    references, components = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    schemas = dict(zip(types, references, strict=True))

    def content(kind: Any) -> dict[str, Any]:
        media_type = wire.STREAM_TYPE if kind is wire.Event else _JSON
        return {"content": {media_type: {"schema": schemas[kind]}}} if kind else {}

    paths: dict[str, dict[str, Any]] = {}
    for name, operation in _OPERATIONS.items():
        refusals = {
            str(status): {"description": _REFUSALS[status], **content(wire.Problem)}
            for status in sorted({401, 500, *operation.refusals})
        }
        paths.setdefault(operation.path, {})[operation.method] = {
            "operationId": name,
            "summary": operation.summary,
            "parameters": [
                {"name": parameter, "in": "path", "required": True, "schema": _PARAMETERS[parameter]}
                for parameter in re.findall(r"\{(\w+)\}", operation.path)
            ],
            **({"requestBody": {"required": True, **content(operation.takes)}} if operation.takes else {}),
            "responses": {
                str(operation.status): {"description": "Done.", **content(operation.gives)},
                **refusals,
            },
        }
    return {
        "openapi": "3.1.0",
        "info": {"title": "mimoagent", "version": __version__},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
