"""The routes of `mimoagent serve`, from its OpenAPI description."""

from collections.abc import Iterator

from mimoagent.trainers.service.openapi import description
from reference_pages.markdown import code_list, opening, table


def lines() -> Iterator[str]:
    yield from opening("Routes of the service", "[The service](../service.md) explains sessions and tokens.")
    document = description()
    routes, refusals = [], {}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            routes.append((f"`{method.upper()} {path}`", operation["summary"], fields(operation, document)))
            refusals |= {code: answer["description"] for code, answer in operation["responses"].items()}
    yield from table(("Route", "What it does", "Fields of its body"), routes)
    yield from ("A refusal has a `kind` and a `message`.", "")
    yield from table(("Status", "Meaning"), sorted(row for row in refusals.items() if row[0] >= "400"))


def fields(operation: dict, document: dict) -> str:
    if "requestBody" not in operation:
        return ""
    reference = operation["requestBody"]["content"]["application/json"]["schema"]["$ref"]
    return code_list(document["components"]["schemas"][reference.rpartition("/")[2]]["properties"])
