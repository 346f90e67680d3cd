"""The parts of a Compose file that name files or variables, each in one form. Compose checks the rest."""

from collections.abc import Collection
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator


def _as_map(entries: Any) -> Any:
    if isinstance(entries, list):
        pairs = (str(entry).partition("=") for entry in entries)
        return {name: value if equals else None for name, equals, value in pairs}
    if isinstance(entries, dict):
        return {name: str(v).lower() if isinstance(v, bool) else v for name, v in entries.items()}
    return entries


def _refuse(value: Any) -> None:
    if value:
        raise ValueError("is not supported")


Assignments = Annotated[dict[str, str | None], BeforeValidator(_as_map), Field(default_factory=dict)]
"""None asks for the variable of that name."""
Refused = Annotated[Any, AfterValidator(_refuse), Field(default=None, exclude=True)]
"""Through these keys Compose would read more files, or the runner's variables."""


class Part(BaseModel):
    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, data: Any) -> Any:
        data = cls.from_text(data) if isinstance(data, str) else {} if data is None else data
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value is not None and str(key)[:2] != "x-"}

    @classmethod
    def from_text(cls, text: str) -> Any:
        """Reads the short syntax."""
        return text


class Build(Part):
    context: str = "."
    dockerfile: str = "Dockerfile"
    args: Assignments
    target: str | None = None

    @classmethod
    def from_text(cls, text: str) -> Any:
        return {"context": text}


class EnvFile(Part):
    path: str
    required: bool = True
    format: Refused

    @classmethod
    def from_text(cls, text: str) -> Any:
        return {"path": text}


def _from_octal(mode: Any) -> Any:
    """Compose wants a number here, and the file's reader has kept `01777` as text."""
    return int(mode, 8) if isinstance(mode, str) and mode.startswith("0") else mode


class Tmpfs(Part):
    mode: Annotated[int | None, BeforeValidator(_from_octal)] = None


class Mount(Part):
    type: str
    source: str | None = None
    target: str
    read_only: bool = False
    tmpfs: Tmpfs | None = None

    @classmethod
    def from_text(cls, text: str) -> Any:
        source, *rest = text.split(":", 2)
        if not rest:
            return {"type": "volume", "target": source}
        kind = "bind" if source.startswith((".", "/", "~")) else "volume"
        modes = "".join(rest[1:]).split(",")
        more = {"volume": {"nocopy": True}} if "nocopy" in modes else {}
        return {"type": kind, "source": source, "target": rest[0], "read_only": "ro" in modes, **more}


class Resources(Part):
    limits: dict[str, Any] = Field(default_factory=dict)


class Deploy(Part):
    replicas: int | None = None
    resources: Resources = Field(default_factory=Resources)


class Service(Part):
    image: str | None = None
    build: Build | None = None
    working_dir: str | None = None
    environment: Assignments
    labels: Assignments
    env_file: Annotated[list[EnvFile], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)] = []
    volumes: list[Mount] = []
    networks: Annotated[dict[str, Part], BeforeValidator(_as_map)] = {}
    deploy: Deploy = Field(default_factory=Deploy)
    profiles: list[str] = []
    scale: int | None = None
    network_mode: str | None = None
    extends: Refused
    label_file: Refused

    def is_started(self, profiles: Collection[str]) -> bool:
        is_chosen = not self.profiles or any(name in profiles for name in [*self.profiles, "*"])
        return is_chosen and 0 not in (self.scale, self.deploy.replicas)


class Content(Part):
    """A secret or a config."""

    file: str | None = None
    environment: Refused


class Document(Part):
    services: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$")], Service] = {}
    networks: dict[str, Part] = {}
    volumes: dict[str, Part] = {}
    secrets: dict[str, Content] = {}
    configs: dict[str, Content] = {}
    include: Refused
