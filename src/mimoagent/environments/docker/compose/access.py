"""What in a Compose file could reach the host. A key counts as such unless it is known not to."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mimoagent.environments.docker.config import DockerConfig
from mimoagent.environments.spec import Compose, SandboxSpec
from mimoagent.errors import InputError

_CONTAINED = {
    *("image", "pull_policy", "platform", "command", "entrypoint", "environment", "user", "group_add"),
    *("working_dir", "init", "tty", "stdin_open", "attach", "labels", "logging", "container_name"),
    *("healthcheck", "depends_on", "restart", "stop_signal", "stop_grace_period", "deploy", "scale"),
    *("networks", "ports", "expose", "links", "hostname", "domainname", "mac_address", "extra_hosts"),
    *("dns", "dns_opt", "dns_search", "sysctls", "ulimits", "cap_drop", "gpus"),
    *("volumes", "tmpfs", "read_only", "shm_size", "configs", "secrets"),
    *("cpus", "cpuset", "cpu_shares", "mem_limit", "mem_reservation", "memswap_limit", "pids_limit"),
}
_NAMESPACES = ("network_mode", "pid", "ipc")
_OWN_NAMESPACES = ("none", "private", "shareable", "bridge")
# Docker's default ones, and those that act only within the container's namespaces.
_CAPABILITIES = {
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_BIND_SERVICE"),
    *("NET_RAW", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
    *("NET_ADMIN", "SYS_PTRACE", "IPC_LOCK"),
}
# The keys that a network, a volume, a secret or a config may have, and the driver that it may name.
_DEFINITIONS = {
    "networks": ({"name", "labels", "internal", "attachable", "ipam", "enable_ipv6"}, "bridge"),
    "volumes": ({"name", "labels"}, "local"),
    "secrets": ({"name", "file"}, None),
    "configs": ({"name", "file", "content"}, None),
}


def is_offline(config: DockerConfig, spec: SandboxSpec) -> bool:
    network = config.run_option("--network") or config.run_option("--net")
    return config.block_network or spec.block_network or network == "none"


def check(config: DockerConfig, spec: SandboxSpec, compose: Compose) -> None:
    """Raises `InputError` for what the config does not allow, or Compose cannot be given."""
    others = config.other_run_args(["--pull", "--platform", "--runtime", "--network", "--net"])
    others += [name for name in ("--network", "--net") if config.run_option(name) not in (None, "none")]
    if others := [argument.partition("=")[0] for argument in others if argument != "--rm"]:
        raise InputError(
            f"the task needs Compose, which cannot be given {others[0]} of environment.run_args; "
            "it takes only --pull, --platform, --runtime and --network none"
        )
    found = list(_reaching_the_host(compose))
    if is_offline(config, spec):
        services = compose.document["services"].items()
        ways = [
            f"{name}'s network_mode: bridge"
            for name, each in services
            if each.get("network_mode") == "bridge"
        ]
        if ways := ways + [what for key, what in found if key.startswith("network")]:
            raise InputError(f"the network cannot be blocked for a Compose file with {', '.join(ways)}")
    if found and not config.allow_compose_host_access:
        raise InputError(
            f"the task's Compose file could reach this machine, by {', '.join(what for _, what in found)}. "
            "If you trust it, set environment.allow_compose_host_access"
        )


def _reaching_the_host(compose: Compose) -> Iterator[tuple[str, str]]:
    """Each key that does, and how to name it."""
    for kind, entries in compose.document.items():
        if kind == "services":
            for name, service in entries.items():
                yield from ((key, f"{name}'s {what}") for key, what in _in_service(service, compose.folder))
        elif kind not in _DEFINITIONS:
            yield kind, kind
        else:
            known, driver = _DEFINITIONS[kind]
            for name, entry in entries.items():
                for key, value in entry.items():
                    if value and key not in known and (key, value) != ("driver", driver):
                        yield kind, f"{kind}.{name}.{key}"


def _in_service(service: Mapping[str, Any], folder: Path) -> Iterator[tuple[str, str]]:
    for key, value in service.items():
        if key in _NAMESPACES:
            if value not in _OWN_NAMESPACES and not str(value).startswith("service:"):
                yield key, f"{key}: {value}"
        elif key == "cap_add" and isinstance(value, list):
            names = [str(name).upper().removeprefix("CAP_") for name in value]
            yield from ((key, f"cap_add: {name}") for name in names if name not in _CAPABILITIES)
        elif key == "security_opt" and isinstance(value, list):
            loosening = [each for each in value if not str(each).startswith("no-new-privileges")]
            yield from ((key, f"security_opt: {each}") for each in loosening)
        elif key not in _CONTAINED and value:
            yield key, key
    for mount in service.get("volumes", ()):
        is_own = mount["type"] == "bind" and Path(mount["source"]).is_relative_to(folder)
        if not (is_own or mount["type"] in ("volume", "tmpfs")):
            yield "volumes", f"mount of {mount.get('source')}"
