"""A payload is a CLI with its runtime, in one directory that any image with glibc can run."""

import asyncio
import dataclasses
import logging
import weakref
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from mimoagent import cache
from mimoagent.agents.blackbox.config import CliConfig
from mimoagent.agents.blackbox.payloads import store
from mimoagent.agents.blackbox.payloads.clients import Clients, install_error
from mimoagent.agents.blackbox.payloads.packages import Package
from mimoagent.errors import InfraError

log = logging.getLogger(__name__)

_UNUSED_MIRRORS = ("NODE_DIST", "NODE_MUSL_DIST", "PBS_BASE", "CLAUDE_RELEASES_BASE")


@dataclass(frozen=True, slots=True)
class Payload:
    directory: Path
    package: Package


_ready: dict[object, Payload] = {}
_locks: weakref.WeakKeyDictionary[object, defaultdict[object, asyncio.Lock]] = weakref.WeakKeyDictionary()


def wanted(package: Package, config: CliConfig) -> Package:
    return dataclasses.replace(package, version=config.version or package.version)


async def obtain(package: Package, config: CliConfig) -> Payload:
    """The payload that `config` asks for, unpacked on this machine. Raises a fatal `InfraError`."""
    package = wanted(package, config)
    key = (cache.directory(), package, _given(package, config), config.payload_sha256)
    # Rollouts wait here and not at the cache's lock, where each would hold a thread.
    async with _locks.setdefault(asyncio.get_running_loop(), defaultdict(asyncio.Lock))[key]:
        if key not in _ready:
            clients = Clients(config.install_env, config.install_timeout)
            try:
                _ready[key] = await asyncio.to_thread(_obtain, package, config, clients)
            except (InfraError, OSError) as error:
                raise install_error(f"cannot install {package.name} {package.version}: {error}") from error
            finally:
                clients.cancel()
    return _ready[key]


def _given(package: Package, config: CliConfig) -> tuple[str | None, str | None]:
    """The path and the URL of a payload that the config names, also through `install_env`."""
    if config.payload_path or config.payload_url:
        return config.payload_path, config.payload_url
    variable = f"{package.name.upper().replace('-', '_')}_PAYLOAD"
    return config.install_env.get(variable), config.install_env.get(f"{variable}_URL")


def _obtain(package: Package, config: CliConfig, clients: Clients) -> Payload:
    path, url = _given(package, config)
    if path:
        directory = store.from_path(Path(path).expanduser().absolute(), config.payload_sha256)
    elif url:
        directory = store.from_url(url, config.payload_sha256)
    else:
        for name in config.install_env.keys() & _UNUSED_MIRRORS:
            log.warning("install_env.%s is not used; the mirror for runtimes is CONDA_CHANNEL", name)
        directory = store.build(package, clients)
    manifest = directory / store.MANIFEST
    content = manifest.read_bytes() if manifest.is_file() else None
    return Payload(directory, store.described(package, content, path or "the payload"))
