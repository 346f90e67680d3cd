"""Prompt templates. Only a config's text is a template; a task's text is always just a value."""

import functools
from collections.abc import Mapping
from typing import Annotated, Any

import jinja2
import jinja2.meta
from jinja2.sandbox import ImmutableSandboxedEnvironment
from pydantic import AfterValidator

from mimoagent.errors import InfraError

_JINJA = ImmutableSandboxedEnvironment(undefined=jinja2.ChainableUndefined)


@functools.lru_cache(maxsize=256)
def _compile(source: str) -> jinja2.Template:
    return _JINJA.from_string(source)


def _check(source: str) -> str:
    try:
        _compile(source)
    except jinja2.TemplateSyntaxError as error:
        raise ValueError(f"line {error.lineno} of the template: {error.message}") from None
    return source


Template = Annotated[str, AfterValidator(_check)]


@functools.lru_cache(maxsize=256)
def uses(source: str, variable: str) -> bool:
    return variable in jinja2.meta.find_undeclared_variables(_JINJA.parse(source))


def render(source: str, variables: Mapping[str, Any]) -> str:
    try:
        return _compile(source).render(variables)
    except (jinja2.TemplateError, TypeError, ValueError, ArithmeticError) as error:
        raise InfraError(f"a prompt template failed: {error}", cause="template_failed", fatal=True) from error
