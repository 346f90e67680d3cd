"""Warns, before a run, of what a config's templates name and will not get."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, Protocol, runtime_checkable

import jinja2.meta
from jinja2 import nodes
from pydantic import BaseModel

from mimoagent import registry
from mimoagent.agents.templates import IS_TEMPLATE, JINJA, row_variable

log = logging.getLogger(__name__)


@runtime_checkable
class DeclaresVariables(Protocol):
    """A block with this method has its `Template` fields checked, and those of the blocks inside it."""

    def variables_of(self, key: str, config: Any) -> Collection[str]:
        """The variables that the template under `key` gets. `config` is the whole config."""


def template_warnings(config: BaseModel, rows: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    """`rows` are the rows as templates see them. They are only read if a template names a field."""
    fields: list[tuple[str, str, bool]] = []
    for path, source, known in _templates(config, "", None, config):
        for name, is_condition in _needed(source).items():
            if name.startswith("row.") and "row" in known:
                fields.append((path, name.removeprefix("row."), is_condition))
            elif "." not in name and name not in known:
                yield f"{path}: there is no variable `{name}`, so it is empty{_guess(name, known)}"
    if not fields:
        return
    total, having = 0, Counter[str]()
    for row in rows:
        total += 1
        having.update(row_variable(row).keys())
    for path, name, is_condition in fields:
        if total and not having[name]:
            yield f"{path}: no row shows a field `{name}`, so `row.{name}` is empty{_guess(name, having)}"
        elif having[name] < total and not is_condition:
            yield f"{path}: `row.{name}` is empty for {total - having[name]} of {total} rows"


def warn_of_templates(config: BaseModel, rows: Iterable[Mapping[str, Any]]) -> None:
    for warning in template_warnings(config, rows):
        log.warning("%s", warning)


def _templates(
    block: object, prefix: str, owner: DeclaresVariables | None, config: BaseModel
) -> Iterator[tuple[str, str, Collection[str]]]:
    """The dotted key, the text and the variables of each template that the user wrote."""
    if isinstance(block, Mapping):
        for key, value in block.items():
            yield from _templates(value, f"{prefix}{key}.", owner, config)
    elif isinstance(block, BaseModel):
        owner = block if isinstance(block, DeclaresVariables) else owner
        for key, field in type(block).model_fields.items():
            value = getattr(block, key)
            if IS_TEMPLATE not in field.metadata:
                yield from _templates(value, f"{prefix}{key}.", owner, config)
            elif owner and value != field.default:
                yield f"{prefix}{key}", value, owner.variables_of(key, config)


def _needed(source: str) -> dict[str, bool]:
    """The variables and `row.` fields that a template counts on, and whether an `if` asks for each."""
    tree = JINJA.parse(source)
    free = jinja2.meta.find_undeclared_variables(tree)
    # Jinja reports a variable as undeclared if it is set inside an `if`.
    free -= {_name(node.target) for node in tree.find_all(nodes.Assign)}
    optional = {
        _name(node.node)
        for node in tree.find_all((nodes.Test, nodes.Filter))
        if node.name in ("defined", "undefined", "default", "d")
    }
    methods = {_name(call.node) for call in tree.find_all(nodes.Call)} & {f"row.{name}" for name in dir(dict)}
    tests = [node.test for node in tree.find_all(nodes.If)]
    tests += [node.test for node in tree.find_all(nodes.CondExpr)]
    conditions = {name for test in tests for name in _names(test)}
    needed = {name for name in _names(tree) if name.partition(".")[0] in free} - optional - methods
    return {name: name in conditions for name in sorted(needed)}


def _names(tree: nodes.Node) -> set[str]:
    return {_name(node) for node in (tree, *tree.find_all(nodes.Expr))} - {""}


def _name(node: nodes.Node | None) -> str:
    """`a` for `a.b.c`, but `row.b` for `row.b.c`. It is empty if the node is no such path."""
    match node:
        case nodes.Name(name=name):
            return name
        case nodes.Getattr(node=inner, attr=key) | nodes.Getitem(node=inner, arg=nodes.Const(value=key)):
            return f"row.{key}" if (outer := _name(inner)) == "row" else outer
    return ""


def _guess(name: str, known: Collection[str]) -> str:
    guess = registry.nearest(name, known)
    return f" (did you mean `{guess}`?)" if guess else ""
