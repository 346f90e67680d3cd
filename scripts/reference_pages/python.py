"""The public names, from their docstrings."""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from typing import Any

import mimoagent.testing
from mimoagent.config.descriptions import own_docstrings
from reference_pages.markdown import code_list, opening, paragraphs, table

# The fields of these classes have pages of their own.
ELSEWHERE = {"Config": "keys.md", "Row": "rows.md", "Result": "results.md"}
Function = ast.FunctionDef | ast.AsyncFunctionDef


def definition(thing: Any) -> Any:
    """Its syntax tree. Unlike the object, that is the same on every version of Python."""
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


def signature(function: Function, name: str, *, awaited: bool) -> str:
    """The call without its types, or only the name for a property."""
    if any("property" in ast.unparse(decorator) for decorator in function.decorator_list):
        return name
    arguments = function.args
    arguments.args = [argument for argument in arguments.args if argument.arg not in ("self", "cls")]
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    return f"{'await ' * awaited}{name}({ast.unparse(arguments)})"


def members(kind: type) -> dict[str, tuple[str, str]]:
    """The form and the description of each public field and method, inherited ones included."""
    found: dict[str, tuple[str, str]] = {}
    for ancestor in reversed(kind.__mro__):
        if not ancestor.__module__.startswith("mimoagent."):
            continue
        described = own_docstrings(ancestor)
        for node in definition(ancestor).body:
            if isinstance(node, ast.AnnAssign):
                name = ast.unparse(node.target)
                form, text = name, described.get(name)
            elif isinstance(node, Function):
                name = kind.__name__ if node.name == "__init__" else node.name
                awaited = inspect.iscoroutinefunction(getattr(ancestor, node.name, None))
                form, text = signature(node, name, awaited=awaited), ast.get_docstring(node)
            else:
                continue
            inherited = found.get(name, ("", ""))[1]
            found[name] = (form, " ".join((text or inherited).split()))
    return {name: cells for name, cells in found.items() if not name.startswith("_")}


def entry(name: str, thing: Any) -> Iterator[str]:
    node = definition(thing)
    yield from (f"### `{name}`", "")
    if isinstance(node, Function):
        yield from (f"`{signature(node, name, awaited=inspect.iscoroutinefunction(thing))}`", "")
    yield from paragraphs(ast.get_docstring(node))
    if name in ELSEWHERE:
        yield from (f"See [its fields]({ELSEWHERE[name]}).", "")
    elif inspect.isclass(thing):
        found = members(thing).values()
        yield from table(("Member", "Meaning"), ((f"`{form}`", text) for form, text in found if text))
        if others := [form for form, text in found if not text]:
            yield from (
                f"{'Other members' if len(others) < len(found) else 'Members'}: {code_list(others)}.",
                "",
            )


def lines() -> Iterator[str]:
    yield from opening("Python names", "[The library](../library.md) shows how they fit together.")
    for module in (mimoagent, mimoagent.testing):
        yield from (f"## `{module.__name__}`", "")
        for name in module.__all__:
            thing = getattr(module, name)
            if inspect.isclass(thing) or inspect.isfunction(thing):
                yield from entry(name, thing)
