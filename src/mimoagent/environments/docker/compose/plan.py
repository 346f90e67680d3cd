"""Makes a task's Compose file one that many rollouts can run at once, and that leaves the host unchanged."""

import copy
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mimoagent.environments.docker.compose.access import is_offline
from mimoagent.environments.docker.config import PIDS_LIMIT, DockerConfig
from mimoagent.environments.limits import CPU_PERIOD, cpu_quota, memory_bytes
from mimoagent.environments.spec import MAIN_SERVICE, Compose, SandboxSpec

READY_FILE = "/dev/shm/.mimoagent-ready"
# Unlike Harbor's bare `sleep`, a shell that waits reaps orphans, and outlives `kill -9 -1` as process 1.
_KEEP_ALIVE = f"trap : HUP INT TERM; true >{READY_FILE}; while :; do sleep infinity & wait; done"
_LOGGING = {"driver": "json-file", "options": {"max-size": "1m"}}
# With no address on its bridge, the host is as far out of reach as everything else.
_NO_ROUTE = {"internal": True, "driver_opts": {"com.docker.network.bridge.inhibit_ipv4": "true"}}


@dataclass(frozen=True, slots=True)
class Copy:
    """Files of the task's that go into a container before it starts."""

    source: str
    service: str
    target: str


class Plan:
    def __init__(self, config: DockerConfig, spec: SandboxSpec, compose: Compose) -> None:
        self._config, self._spec = config, spec
        self._document: dict[str, Any] = copy.deepcopy(dict(compose.document))
        self.services: dict[str, dict[str, Any]] = self._document["services"]
        self.copies: list[Copy] = []
        self.keeps_main_alive = "command" not in self.services[MAIN_SERVICE]
        self._document.setdefault("networks", {}).setdefault("default", {})
        self._document.setdefault("volumes", {})
        self._copy_what_may_change(compose.folder)
        for name, service in self.services.items():
            self._keep_apart(service)
            self._limit(service, is_main=name == MAIN_SERVICE)
        self._reserve_gpus(self.services[MAIN_SERVICE])
        if is_offline(config, spec):
            self._block_network()

    @property
    def mounts_host_files(self) -> bool:
        mounts = [mount for service in self.services.values() for mount in service.get("volumes", ())]
        contents = [each for kind in ("secrets", "configs") for each in self._document.get(kind, {}).values()]
        return any(mount["type"] == "bind" for mount in mounts) or any("file" in each for each in contents)

    def equip_main(self, env: Mapping[str, str], mounts: Mapping[str, Path]) -> None:
        main = self.services[MAIN_SERVICE]
        main.setdefault("command", ["sh", "-c", _KEEP_ALIVE])
        main.setdefault("shm_size", "1g")
        main["environment"] = {**main.get("environment", {}), **env}
        main["restart"] = "no"  # A sandbox that has ended must not come back without its processes.
        main.setdefault("volumes", []).extend(
            {"type": "bind", "source": str(source.absolute()), "target": target, "read_only": True}
            for target, source in mounts.items()
        )

    def render(self, images: Mapping[str, str], labels: Mapping[str, str]) -> bytes:
        for name, service in self.services.items():
            service |= {"image": images[name], "pull_policy": "never"}
        for kind in ("services", "networks", "volumes"):
            for entry in self._document[kind].values():
                if not entry.get("external"):
                    entry.pop("name", None)  # All rollouts would share what has a name of its own.
                    entry["labels"] = {**(entry.get("labels", {}) if kind == "services" else {}), **labels}
        return json.dumps(_escaped(self._document), ensure_ascii=False).encode(errors="surrogateescape")

    def _copy_what_may_change(self, folder: Path) -> None:
        """A service that could write to the task's files gets a copy. A directory's copy is shared."""
        mounts = [
            (name, mount)
            for name, service in self.services.items()
            for mount in service.get("volumes", ())
            if mount["type"] == "bind" and Path(mount["source"]).is_relative_to(folder)
        ]
        volumes: dict[str, str] = {}
        for name, mount in sorted(mounts, key=lambda pair: pair[1].get("read_only", False)):
            source, is_writable = mount["source"], not mount.get("read_only")
            if Path(source).is_file():
                if is_writable:
                    self.services[name]["volumes"].remove(mount)
                    self.copies.append(Copy(source, name, mount["target"]))
                continue
            if source not in volumes:
                if Path(source).exists():
                    if not is_writable:
                        continue
                    self.copies.append(Copy(f"{source}/.", name, mount["target"]))
                volumes[source] = f"mimoagent-files-{len(volumes)}"
            mount.pop("bind", None)
            mount |= {"type": "volume", "source": volumes[source], "volume": {"nocopy": True}}
        self._document["volumes"] |= {name: {} for name in volumes.values()}

    def _keep_apart(self, service: dict[str, Any]) -> None:
        """A port of the host and a container's name can each be had only once."""
        service.pop("ports", None)
        service["logging"] = _LOGGING
        if (name := service.pop("container_name", None)) and "network_mode" not in service:
            for network in service.setdefault("networks", {"default": {}}).values():
                network["aliases"] = [*network.get("aliases", ()), name]
        for key in ("runtime", "platform"):
            if value := self._config.run_option(f"--{key}"):
                service[key] = value

    def _limit(self, service: dict[str, Any], *, is_main: bool) -> None:
        """The config's limits hold for each service that the task gives none."""
        config, spec = self._config, self._spec if is_main else SandboxSpec()
        limits = service.get("deploy", {}).get("resources", {}).get("limits")
        if limits is None:
            service.setdefault("pids_limit", PIDS_LIMIT)
        else:  # Compose wants the two to agree.
            limits.setdefault("pids", service.get("pids_limit", PIDS_LIMIT))
        stated = {*service, *(limits or ())}
        if (cpus := spec.cpus or config.cpu_limit) and "cpus" not in stated:
            service |= {"cpu_period": CPU_PERIOD, "cpu_quota": cpu_quota(cpus)}
        memory = memory_bytes(spec, config.memory_limit)
        if memory and not stated & {"memory", "mem_limit"}:
            service |= {"mem_limit": memory, "memswap_limit": memory}
            if limits is not None:
                limits["memory"] = str(memory)

    def _reserve_gpus(self, main: dict[str, Any]) -> None:
        """The file's own choice wins."""
        reserved = main.get("deploy", {}).get("resources", {}).get("reservations", {})
        if self._spec.gpus and not reserved.get("devices"):
            main.setdefault("gpus", [{"count": self._spec.gpus}])

    def _block_network(self) -> None:
        for network in self._document["networks"].values():
            network |= _NO_ROUTE
        for service in self.services.values():
            if "network_mode" not in service:
                # Older engines would ask the host's resolver for the names that are no service's.
                service["dns"] = ["127.0.0.1"]


def _escaped(data: Any) -> Any:
    """The variables are filled in already, and Compose must find none."""
    if isinstance(data, dict):
        return {key: _escaped(value) for key, value in data.items()}
    if isinstance(data, list):
        return [_escaped(item) for item in data]
    return data.replace("$", "$$") if isinstance(data, str) else data
