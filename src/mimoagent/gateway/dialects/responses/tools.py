"""The tools of a Responses request in stored form. Other protocols have no namespaces and no tool search."""

import xxhash

from mimoagent.gateway.dialects.base import listed
from mimoagent.gateway.rules import Refusal, Rules
from mimoagent.models.wire import Json, without
from mimoagent.trajectory.messages import ToolSchema

TOOL_SEARCH = "tool_search"
_DEFAULT_NAMESPACE = "functions"
_LONGEST_NAME = 64


def flat_name(namespace: str | None, name: str) -> str:
    if not namespace or namespace == _DEFAULT_NAMESPACE:
        return name
    flat = f"{namespace.rstrip('_')}__{name}"
    if len(flat) <= _LONGEST_NAME:
        return flat
    return f"{flat[: _LONGEST_NAME - 9]}_{xxhash.xxh32_hexdigest(flat.encode())}"


def permitted(tools: list[Json], rules: Rules) -> list[Json]:
    """`tools` without those that the provider may not run."""
    kept = []
    for tool in listed(tools, "tools"):
        if tool["type"] == "namespace":
            kept.append({**tool, "tools": permitted(tool["tools"], rules)})
        elif (
            tool["type"] in ("function", "custom")
            or (tool["type"] == TOOL_SEARCH and tool.get("execution") == "client")
            or rules.allows_provider_tool(tool)
        ):
            kept.append(tool)
    return kept


def stored_tool(tool: Json) -> ToolSchema:
    fields = without(tool, "type")
    if tool["type"] == "custom" and (form := tool.get("format") or {}).get("type") == "grammar":
        fields["format"] = {"type": "grammar", "grammar": without(form, "type")}
    return {"type": tool["type"], tool["type"]: fields}


class FlatTools:
    """Collects a request's tools, wherever it declares them, as plain functions and custom tools."""

    def __init__(self) -> None:
        self.tools: dict[str, ToolSchema] = {}
        self.renamed: dict[str, Json] = {}

    def add(self, tools: list[Json], namespace: Json | None = None) -> None:
        for tool in tools:
            if tool["type"] == "namespace":
                self.add(tool["tools"], tool)
            elif tool["type"] == TOOL_SEARCH:
                self._add({**tool, "type": "function"}, TOOL_SEARCH, {"type": "tool_search_call"})
            elif namespace:
                about = "\n\n".join(filter(None, (namespace.get("description"), tool.get("description"))))
                origin = {"namespace": namespace["name"], "name": tool["name"]}
                self._add({**tool, "description": about}, flat_name(*origin.values()), origin)
            else:
                self._add(tool, tool["name"], {})

    def _add(self, tool: Json, name: str, origin: Json) -> None:
        if self.renamed.setdefault(name, origin) != origin:
            raise Refusal(f"Two tools would both be called {name!r} in the model's protocol.")
        fields = {
            key: tool[key] for key in ("description", "parameters", "format", "strict") if tool.get(key)
        }
        self.tools[name] = stored_tool({"type": tool["type"], "name": name, **fields})
