"""Lets a command take a dataclass of flags as one parameter, which typer cannot."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """`command` with each dataclass among its parameters replaced by that class's fields."""
    groups: dict[str, Any] = {}
    flags: list[inspect.Parameter] = []
    for parameter in inspect.signature(command).parameters.values():
        if isinstance(group := parameter.annotation, type) and dataclasses.is_dataclass(group):
            groups[parameter.name] = group
            flags += inspect.signature(group).parameters.values()
        else:
            flags.append(parameter)

    @functools.wraps(command)
    def gather(**values: Any) -> None:
        for name, group in groups.items():
            own = [field.name for field in dataclasses.fields(group) if field.name in values]
            values[name] = group(**{flag: values.pop(flag) for flag in own})
        command(**values)

    signature = inspect.Signature([flag.replace(kind=flag.KEYWORD_ONLY) for flag in flags])
    gather.__signature__ = signature  # type: ignore[attr-defined]
    gather.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return gather
