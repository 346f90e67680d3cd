"""The tables and phrases that all pages share."""

import json
import os
import typing
from collections.abc import Iterable, Iterator
from enum import EnumMeta
from typing import Any, Literal
from unittest import mock

import yaml
from pydantic import BaseModel
from pydantic.fields import FieldInfo

LONGEST_DEFAULT = 90


def opening(title: str, introduction: str) -> list[str]:
    notice = "`scripts/reference.py` writes this page from the code. Change the code, and run it again."
    return [f"# {title}", "", introduction, "", notice, ""]


def code_list(words: Iterable[Any]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def paragraphs(docstring: str | None) -> Iterator[str]:
    for paragraph in (docstring or "").split("\n\n"):
        if paragraph.strip():
            yield from (" ".join(paragraph.split()), "")


def table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> list[str]:
    """The lines of a Markdown table, or none if it has no rows."""
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in [header, *rows]]
    return [lines[0], "|---" * lines[0].count(" |") + "|", *lines[1:], ""] if lines[1:] else []


def parts(annotation: Any) -> Iterator[Any]:
    """A type and all the types inside it."""
    yield annotation
    for argument in typing.get_args(annotation):
        yield from parts(argument)


def choices_of(annotation: Any) -> str:
    """A sentence that lists the words that a type allows, if it allows only some."""
    choices: list[Any] = []
    for part in parts(annotation):
        if typing.get_origin(part) is Literal:
            choices += [choice for choice in typing.get_args(part) if isinstance(choice, str)]
        elif isinstance(part, EnumMeta):
            choices += [choice.value for choice in part]
    return f" Choices: {code_list(choices)}." if choices else ""


def default_of(field: FieldInfo, missing: str = "required") -> str:
    if field.is_required():
        return missing
    with mock.patch.dict(os.environ, clear=True):  # Some defaults come from variables.
        value = field.get_default(call_default_factory=True, validated_data={})
    if isinstance(value, BaseModel) or value in (None, "", [], {}):
        return ""
    plain = json.loads(json.dumps(value, default=str))
    text = yaml.safe_dump(plain, default_flow_style=True, width=10_000).removesuffix("...\n").strip()
    is_long = len(text) > LONGEST_DEFAULT or "\n" in text or "{{" in text
    return "built in" if is_long else f"`{text.removesuffix('.0') if isinstance(value, float) else text}`"
