"""Prompt templates. Only a config's text is a template; a task's text is always just a value."""

import functools
from collections.abc import Mapping
from typing import Annotated, Any

import jinja2
import jinja2.meta
import jinja2.nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment
from pydantic import AfterValidator

from mimoagent.errors import InfraError


class _Jinja(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """A row's field called `items` or `values` comes before the dictionary's method of that name."""
        if isinstance(obj, Mapping) and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)


JINJA = _Jinja(undefined=jinja2.ChainableUndefined)


@functools.lru_cache(maxsize=256)
def _compile(source: str) -> jinja2.Template:
    return JINJA.from_string(source)


def _check(source: str) -> str:
    try:
        _compile(source)
    except jinja2.TemplateSyntaxError as error:
        raise ValueError(f"line {error.lineno} of the template: {error.message}") from None
    return source


IS_TEMPLATE = AfterValidator(_check)
Template = Annotated[str, IS_TEMPLATE]


@functools.lru_cache(maxsize=256)
def uses(source: str, variable: str) -> bool:
    return variable in jinja2.meta.find_undeclared_variables(JINJA.parse(source))


@functools.lru_cache(maxsize=256)
def names_in(source: str) -> frozenset[str]:
    """Every name that the template may look up, also one that it sets itself or that Jinja has too."""
    return frozenset(node.name for node in JINJA.parse(source).find_all(jinja2.nodes.Name))


def row_variable(row: Mapping[str, Any]) -> dict[str, Any]:
    """A table has a null where a JSON line has no field, and neither should be printed as `None`."""
    return {name: value for name, value in row.items() if value is not None}


def render(source: str, variables: Mapping[str, Any]) -> str:
    try:
        return _compile(source).render(variables)
    except (jinja2.TemplateError, TypeError, ValueError, ArithmeticError) as error:
        raise InfraError(f"a prompt template failed: {error}", cause="template_failed", fatal=True) from error
