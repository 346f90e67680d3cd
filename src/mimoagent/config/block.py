"""The base of every config class, and validation whose messages name the file and the key."""

import difflib
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    WrapValidator,
    model_validator,
)
from pydantic_core import ErrorDetails, PydanticCustomError

from mimoagent import registry
from mimoagent.errors import InputError

log = logging.getLogger(__name__)
BlockT = TypeVar("BlockT", bound=BaseModel)
_DECISIVE_KEYS = ("type", "environment_class", "protocol")
_SLIP_LIKENESS = 0.75
# The length is not in the pattern, where `{1,64}` would take 20 ms and 6 MB to compile.
ShortName = Annotated[str, Field(pattern=r"^[\w-]+$", max_length=64)]


class Block(BaseModel):
    """A block of settings. An unknown key is an error in Python code, and a warning through `parse_block`."""

    model_config = ConfigDict(
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
        hide_input_in_errors=True,  # The input may be a secret key.
        protected_namespaces=(),
    )
    refuses_unknown_keys: ClassVar[bool] = False
    unknown_key_hint: ClassVar[str] = ""
    """Where a key may belong that resembles none of this block's."""

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        for key in data:
            if key not in cls.model_fields:
                guess = registry.nearest(str(key), cls.model_fields)
                hint = f"did you mean {guess!r}?" if guess else cls.unknown_key_hint
                if "." in str(key):
                    hint = "nest the keys instead of joining them with dots"
                why = f"unknown key {key!r}" + (f" ({hint})" if hint else "")
                is_error = cls.refuses_unknown_keys or _stands_for_missing(str(key), data, cls.model_fields)
                kind = "misspelt_key" if is_error else "unknown_key"
                raise PydanticCustomError(kind, "{why}", {"key": key, "why": why})
        # `key:` with nothing after it is YAML for "not set".
        return {key: value for key, value in data.items() if value is not None}


def _stands_for_missing(key: str, data: Mapping[str, Any], fields: Iterable[str]) -> bool:
    """Whether ignoring this unknown key would put a default in place of a whole block, or of a plug-in."""
    missing = [name for name in fields if name not in data]
    if "rewards" in missing and key.lower().startswith("reward"):
        return True
    if not isinstance(data.get(key), Mapping | list):
        missing = [name for name in missing if name in _DECISIVE_KEYS]
    abbreviated = len(key) > 2 and any(name.startswith(key) for name in missing)
    return abbreviated or bool(difflib.get_close_matches(key.lower(), missing, cutoff=_SLIP_LIKENESS))


def plugin_name(kind: registry.Kind) -> WrapValidator:
    """For a field that names a class or function: takes the object itself too."""

    def validate(value: Any, as_text: Callable[[Any], str]) -> str:
        name = registry.name_of(kind, value)
        return name if isinstance(name, registry.Given) else as_text(name)

    return WrapValidator(validate)


def plugin_block(
    kind: registry.Kind,
    key: str,
    default: str,
    config_of: Callable[[Any], type[BaseModel]] = lambda plugin: plugin.Config,
) -> BeforeValidator:
    """For a block whose own `key` chooses the class that validates it."""

    def validate(data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        try:
            name = registry.name_of(kind, data.get(key) or default)
            name = name if isinstance(name, str) else str(name)
            plugin = registry.resolve(kind, name)
        except InputError as error:
            why = str(error) if data.get(key) else f"not set, and its default is an {error}"
            raise PydanticCustomError("plugin", "{why}", {"why": why, "key": key}) from None
        for given in data.keys() - config_of(plugin).model_fields.keys():
            if _stands_for_missing(str(given), data, [key]):
                why = f"unknown key {given!r} (did you mean {key!r}?)"
                raise PydanticCustomError("misspelt_key", "{why}", {"why": why})
        block = config_of(plugin).model_validate({**data, key: name})
        block.__dict__[key] = name  # Validation makes plain text of a name, which loses a given class.
        return block

    return BeforeValidator(validate)


def parse_block(block: type[BlockT], data: Mapping[str, Any], source: str) -> BlockT:
    """Validates `data`, which came from `source`. Most unknown keys are dropped with a warning."""
    while True:
        try:
            return block.model_validate(data)
        except ValidationError as error:
            problems = error.errors(include_url=False)
        unknown = next((problem for problem in problems if problem["type"] == "unknown_key"), None)
        remaining = _without(data, [*unknown["loc"], unknown["ctx"]["key"]]) if unknown else data
        if unknown is None or remaining == data:
            raise InputError("\n".join(f"{source}: {describe(problem)}" for problem in problems))
        log.warning("%s: %s; ignored", source, describe(unknown))
        data = remaining


def describe(problem: ErrorDetails) -> str:
    """One validation error as `path.to.key: what is wrong`."""
    path = [*problem["loc"], problem["ctx"]["key"]] if problem["type"] == "plugin" else problem["loc"]
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] in ("model_type", "dict_type"):  # Pydantic's own message would name a class of ours.
        message = "Input should be a dictionary, such as {key: value}"
    return f"{'.'.join(map(str, path))}: {message}" if path else message


def _without(data: Any, path: Sequence[Any]) -> Any:
    step, *rest = path
    if isinstance(data, Mapping) and step in data:
        if not rest:
            return {key: value for key, value in data.items() if key != step}
        return {**data, step: _without(data[step], rest)}
    if isinstance(data, list) and isinstance(step, int) and rest:
        return [*data[:step], _without(data[step], rest), *data[step + 1 :]]
    return data
