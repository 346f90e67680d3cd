"""Layers a task's `docker-compose.yaml` over its sandbox, as Harbor does.

A file that asks no more of `main` than any backend can give becomes a plain sandbox, and needs no Compose.
"""

import functools
import hashlib
import itertools
import logging
import os
import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from mimoagent.config.block import describe
from mimoagent.config.files import read_yaml
from mimoagent.config.sizes import size_in_bytes
from mimoagent.datasets.folders.files import inside
from mimoagent.datasets.harbor.compose.schema import Build, Document, Mount, Service
from mimoagent.datasets.harbor.compose.variables import ADVICE, Variables
from mimoagent.environments.spec import MAIN_SERVICE, Compose, ImageBuild, SandboxSpec
from mimoagent.errors import InputError

log = logging.getLogger(__name__)
_warn_once = functools.cache(log.warning)

FILE = "docker-compose.yaml"
_BUILT_IMAGE = "mimoagent-main"
_LOGS = {"VERIFIER_LOGS": "/logs/verifier", "AGENT_LOGS": "/logs/agent", "ARTIFACTS": "/logs/artifacts"}
_KEEP_ALIVE = re.compile(r"((/bin/)?(ba)?sh -c )?(['\"]?)(sleep infinity|tail -f /dev/null)\4")
# These keys of `main` need no Compose. The spec holds the first two, and a lone container needs no other.
_INERT = {
    *("image", "working_dir"),
    *("container_name", "pull_policy", "ports", "expose", "tty", "stdin_open", "init", "restart"),
}
_INERT_IN_BUILD = {"tags", "labels", "cache_from", "cache_to", "no_cache", "pull"}


def layer(spec: SandboxSpec, directory: Path, allowed: Collection[str], timeout: float) -> SandboxSpec:
    """`directory` is the part of the task's folder that may hold the file. Raises `InputError`."""
    path = inside(directory.parent, f"{directory.name}/{FILE}")
    if not path.exists():
        return spec
    try:
        variables = _variables(spec, directory, allowed)
        data = read_yaml(path, as_written=True)
        if not isinstance(data, dict):
            raise ValueError("must be a map with the key `services`")
        document = Document.model_validate(variables.fill(data))
        layered = _layer(spec, document, _Reader(directory, variables, timeout))
    except ValidationError as error:
        raise InputError(f"{path}: {'; '.join(map(describe, error.errors(include_url=False)))}") from None
    except (ValueError, OSError) as error:
        raise InputError(f"{path}: {error}") from None
    except RecursionError:
        raise InputError(f"{path}: its variables are nested too deeply") from None
    for name in sorted(variables.blank):
        _warn_once(f"A {FILE} uses ${name}, which is not set and so is blank; {ADVICE}")
    return layered


def _variables(spec: SandboxSpec, directory: Path, allowed: Collection[str]) -> Variables:
    values = {name: os.environ[name] for name in allowed if name in os.environ} | dict(spec.env)
    values |= {
        "CONTEXT_DIR": str(directory),
        "MAIN_IMAGE_NAME": spec.image or _BUILT_IMAGE,
        "PREBUILT_IMAGE_NAME": spec.image or "",
        "CPUS": f"{spec.cpus:g}" if spec.cpus else "",
        "MEMORY": f"{spec.memory_mb}M" if spec.memory_mb else "",
    }
    for name, target in _LOGS.items():
        values |= {f"ENV_{name}_PATH": target, f"HOST_{name}_PATH": _log_source(directory, target)}
    variables = Variables(values)
    if (dotenv := inside(directory.parent, f"{directory.name}/.env")).is_file():
        variables.values = variables.read_file(dotenv) | values
    return variables


def _log_source(directory: Path, target: str) -> str:
    """A path of the task's that does not exist, for which the backend makes an empty volume."""
    return f"{os.path.realpath(directory)}/.mimoagent{target}"


class _Reader:
    """Resolves all that a service says of files and variables."""

    def __init__(self, directory: Path, variables: Variables, timeout: float) -> None:
        self.directory, self.variables, self.timeout = directory, variables, timeout

    def resolve(self, service: Service) -> None:
        from_files: dict[str, str | None] = {}
        for each in service.env_file:
            if (path := self.own(each.path)).exists() or each.required:
                from_files |= self.variables.read_file(path)
        service.environment, service.env_file = from_files | self._assigned(service.environment), []
        for mount in service.volumes:
            if mount.type == "bind":
                mount.source = os.path.realpath(self.directory / Path(mount.source or "").expanduser())

    def recipe(self, build: Build) -> ImageBuild:
        if others := sorted(set(build.model_extra or ()) - _INERT_IN_BUILD):
            raise ValueError(f"build.{others[0]} is not supported")
        context = self.own(build.context)
        dockerfile = self.own(context / build.dockerfile)
        options = [f"--build-arg={name}={value}" for name, value in self._assigned(build.args).items()]
        options += [f"--target={build.target}"] if build.target else []
        # The image is cached by its context and its options, and the Dockerfile may be outside the context.
        digest = hashlib.sha256(dockerfile.read_bytes()).hexdigest()
        if dockerfile != context / "Dockerfile":
            options += [f"--file={dockerfile}", f"--label=mimoagent-dockerfile={digest}"]
        return ImageBuild(context, self.timeout, tuple(options))

    def own(self, name: str | Path) -> Path:
        path = Path(os.path.realpath(self.directory / name))
        if not path.is_relative_to(os.path.realpath(self.directory.parent)):
            raise ValueError(f"{name} is outside the task's folder")
        return path

    def _assigned(self, entries: dict[str, str | None]) -> dict[str, Any]:
        known = self.variables.values
        assigned = {name: known.get(name) if value is None else value for name, value in entries.items()}
        return {name: value for name, value in assigned.items() if value is not None}


def _layer(spec: SandboxSpec, document: Document, reader: _Reader) -> SandboxSpec:
    services = _started(document, reader.variables)
    main = services[MAIN_SERVICE]
    if len(services) == 1 and main.network_mode == "bridge":  # That is what a plain sandbox has.
        main.network_mode = None
    builds = {}
    for name, service in services.items():
        reader.resolve(service)
        if service is not main and service.build:
            builds[name], service.build = reader.recipe(service.build), None
        elif service is not main and not service.image:
            raise ValueError(f"the service {name} has neither `image` nor `build`")
    for content in [*document.secrets.values(), *document.configs.values()]:
        content.file = content.file and str(reader.own(content.file))
    _share_logs(main, [service for service in services.values() if service is not main], reader.directory)
    _warn_of_unshared_files(services, reader.directory)
    spec = _take_settings(_take_image(spec, main, reader), main)
    document.services = services
    plain = document.model_dump(exclude_defaults=True, exclude={"version", "name"})
    needs = [f"the service {name}" for name in services if name != MAIN_SERVICE]
    needs += [f"main's {key}" for key in plain["services"][MAIN_SERVICE] if key not in _INERT]
    needs += ["main's build options"] if spec.build and spec.build.options else []
    needs += ["the settings of its network"] if plain.get("networks", {}).get("default") else []
    if not needs:
        return spec
    compose = Compose(plain, Path(os.path.realpath(reader.directory.parent)), builds, needs, reader.timeout)
    return replace(spec, compose=compose, entrypoint=None)  # Compose runs the entrypoint.


def _started(document: Document, variables: Variables) -> dict[str, Service]:
    """The services that Compose would start. They include `main`, which the file need not name."""
    profiles = [name.strip() for name in variables.values.get("COMPOSE_PROFILES", "").split(",")]
    services = {name: each for name, each in document.services.items() if each.is_started(profiles)}
    if MAIN_SERVICE in document.services.keys() - services.keys():
        raise ValueError("main would not start, because of its `profiles`, `scale` or `replicas`")
    for service in services.values():
        service.profiles = []
    services.setdefault(MAIN_SERVICE, Service.model_validate({}))
    return services


def _warn_of_unshared_files(services: dict[str, Service], directory: Path) -> None:
    """Each rollout gets a copy of a writable mount, and only mounts of the same directory share that copy."""
    folder = os.path.realpath(directory.parent)
    mounts = [
        (name, Path(mount.source), mount.read_only)
        for name, service in services.items()
        for mount in service.volumes
        if mount.type == "bind" and mount.source and Path(mount.source).is_relative_to(folder)
    ]
    for (writer, written, read_only), (reader, read, _) in itertools.permutations(mounts, 2):
        overlap = read.is_relative_to(written) or written.is_relative_to(read)
        if writer != reader and not read_only and overlap and (read != written or read.is_file()):
            _warn_once(
                f"{directory / FILE}: {reader} will not see what {writer} writes to {written.name}. "
                "Mount the same directory in both, or add `:ro`"
            )


def _share_logs(main: Service, sidecars: list[Service], directory: Path) -> None:
    """Harbor mounts them from the host. Here they need be mounts only where a sidecar has them too."""
    for target in _LOGS.values():
        source = _log_source(directory, target)
        main.volumes = [mount for mount in main.volumes if (mount.source, mount.target) != (source, target)]
        if any(mount.source == source for service in [main, *sidecars] for mount in service.volumes):
            main.volumes.append(Mount(type="bind", source=source, target=target))


def _take_image(spec: SandboxSpec, main: Service, reader: _Reader) -> SandboxSpec:
    build, main.build = main.build, None
    if not spec.image and (build or (reader.directory / "Dockerfile").exists()):
        main.image = main.image or _BUILT_IMAGE
        return replace(spec, build=reader.recipe(build or Build.model_validate({})))
    if not (image := main.image or spec.image) or image == _BUILT_IMAGE:
        raise ValueError("main has no image, and there is neither a Dockerfile nor a docker_image")
    return replace(spec, image=image, build=None)


def _take_settings(spec: SandboxSpec, main: Service) -> SandboxSpec:
    """Moves to the spec what it has a field for."""
    others, limits = main.__pydantic_extra__ or {}, main.deploy.resources.limits
    command = others.get("command")
    if _KEEP_ALIVE.fullmatch(" ".join(map(str, command)) if isinstance(command, list) else str(command)):
        del others["command"]
    cpus = next(filter(None, [limits.pop("cpus", None), others.pop("cpus", None)]), None)
    memory = next(filter(None, [limits.pop("memory", None), others.pop("mem_limit", None)]), None)
    env = {name: value or "" for name, value in main.environment.items() if name.isidentifier()}
    main.environment = {name: value for name, value in main.environment.items() if name not in env}
    return replace(
        spec,
        env={**env, **spec.env},
        cwd=spec.cwd or main.working_dir,
        cpus=float(str(cpus or 0)) or spec.cpus,
        memory_mb=size_in_bytes(str(memory or 0)) >> 20 or spec.memory_mb,
    )
