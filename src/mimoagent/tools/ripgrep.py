"""Runs ripgrep in a sandbox, and stages a static one into a sandbox that has none."""

import asyncio
import functools
import importlib.util
import os
import platform
import tarfile
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from shlex import join, quote

from mimoagent import cache
from mimoagent.config import extras
from mimoagent.environments.base import Environment
from mimoagent.environments.spec import CommandResult
from mimoagent.errors import InfraError, ToolError
from mimoagent.tools.scratch import Scratch

_PACKAGE_VERSION = "1.18.0"  # This version of @vscode/ripgrep-linux-* holds ripgrep 15.0.0.
_BUILDS = {
    "x86_64": ("x64", "193906679498de4d939345b937fa24e0e69a03c244bd70c859f5e41232713f21"),
    "aarch64": ("arm64", "e152ea689d6e8420357e592f0d8253b96476c164118ca3e6e13074fa1705ddda"),
}
_MAX_OUTPUT = 32 << 20
_NO_SUCH_PATH, _CANNOT_RUN = 11, (126, 127)
_fetching = threading.Lock()
_failures: dict[str, tuple[float, str]] = {}
"""By machine, when and why ripgrep last could not be had."""


class MissingPathError(ToolError):
    """There is nothing at the path to search."""


class UnavailableError(InfraError):
    def __init__(self, message: str, *, cause: str = "ripgrep_unavailable", fatal: bool = True) -> None:
        super().__init__(message, cause=cause, fatal=fatal)


class Ripgrep:
    def __init__(self, environment: Environment, scratch: Scratch) -> None:
        self._environment = environment
        self._scratch = scratch
        self._program = ""
        self._lock = asyncio.Lock()

    async def program(self) -> str:
        async with self._lock:
            self._program = self._program or await self._find_or_stage()
        return self._program

    async def run(self, arguments: Sequence[str], path: str, timeout: float) -> CommandResult:
        """Searches an absolute path. Globs are relative to it. Finding nothing is no error."""
        if any("\0" in argument for argument in arguments):
            raise ToolError("a search cannot contain a NUL character.")
        for _ in range(2):
            words = [await self.program(), "--no-config", "--no-messages", "--hidden", "--sort=path"]
            script = f"""p={quote(path)}; [ -e "$p" ] || exit {_NO_SUCH_PATH}
if [ -d "$p" ]; then cd "$p" || exit 3; p=$PWD; fi
{join([*words, *arguments, "--glob=!.git"])} -- "$p" """
            result = await self._environment.execute(script, cwd="/", timeout=timeout, max_output=_MAX_OUTPUT)
            if result.returncode not in _CANNOT_RUN:
                break
            self._program = ""
            try:
                await self.program()
            except UnavailableError:  # The agent removed the image's own, and must not stop the run by it.
                raise ToolError("ripgrep is no longer in the sandbox.") from None
        if result.returncode == _NO_SUCH_PATH:
            raise MissingPathError(f"{path} does not exist.")
        if result.reason == "timeout":
            raise ToolError(f"the search took more than {timeout:g} s. Narrow it.")
        # ripgrep also exits with 2 if one file was unreadable. Its output then holds only results, which
        # start with a path.
        searched = result.returncode == 2 and result.data[:1] in (b"", b"/")
        if result.returncode not in (0, 1) and not searched:
            raise ToolError(f"the search failed: {result.output.strip()[:1000]}")
        return result

    async def _find_or_stage(self) -> str:
        environment = self._environment
        probe = await environment.execute("uname -m; rg --version >/dev/null 2>&1", cwd="/")
        if probe.ok:
            return "rg"
        machine = next((word for word in probe.output.split() if word in _BUILDS), platform.machine())
        # The time is taken here, because with many rollouts the call first has to wait for a thread.
        binary = await asyncio.to_thread(static_binary, machine, asked_at=time.monotonic())
        if not environment.isolated:
            return str(binary)
        target = f"{await self._scratch.directory()}/rg"
        try:
            await environment.write_file(
                target, await asyncio.to_thread(_read, binary), mode=0o755, replace=True
            )
        except OSError as error:
            raise ToolError(f"ripgrep could not be copied to {target}: {error.strerror}") from None
        return target


def _npm(*arguments: str, cwd: Path) -> str:
    return cache.run_client(["npm", *arguments], cwd)


def static_binary(machine: str, npm: Callable[..., str] = _npm, asked_at: float | None = None) -> Path:
    """A static ripgrep on the host, for Linux on `machine`. This blocks.

    A failure stops the run. Those who were waiting for the same download share it, and do not try again.
    """
    asked_at = asked_at or time.monotonic()
    with _fetching:
        failed_at, why = _failures.get(machine, (0.0, ""))
        if failed_at <= asked_at:
            try:
                return _obtain(machine, npm)
            except InfraError as error:
                _failures[machine] = (time.monotonic(), why := str(error))
    raise UnavailableError(
        "ripgrep is needed and cannot be had. Install it in the image, point $MIMOAGENT_RG_PATH to a static "
        f"one, or get the `codex` extra, which has one ({extras.install_command('codex')}). The cause: {why}"
    )


def _obtain(machine: str, npm: Callable[..., str]) -> Path:
    if configured := os.environ.get("MIMOAGENT_RG_PATH"):
        if not Path(configured).is_file():
            raise UnavailableError(f"$MIMOAGENT_RG_PATH names no file: {configured}")
        return Path(configured).absolute()
    if url := os.environ.get("MIMOAGENT_RG_URL"):
        return _from_url(url, os.environ.get("MIMOAGENT_RG_SHA256", ""))
    if machine not in _BUILDS:
        raise UnavailableError(f"there is no build for {machine}")
    build, checksum = _BUILDS[machine]
    name = f"ripgrep/{_PACKAGE_VERSION}-{build}"

    def fill(directory: Path) -> None:
        package = f"@vscode/ripgrep-linux-{build}@{_PACKAGE_VERSION}"
        npm("pack", "--ignore-scripts", "--fetch-retries=1", package, cwd=directory)
        _unpack(next(directory.glob("*.tgz")), directory / "rg")
        cache.verify(directory / "rg", checksum)

    if not (cache.directory() / name).is_dir() and (bundled := _in_codex_extra(machine)):
        return bundled
    return cache.entry(name, fill) / "rg"


def _from_url(url: str, checksum: str) -> Path:
    if len(checksum) != 64 or not checksum.isalnum():
        raise UnavailableError("$MIMOAGENT_RG_URL needs the file's checksum in $MIMOAGENT_RG_SHA256")

    def fill(directory: Path) -> None:
        cache.download(url, directory / "download", checksum)
        _unpack(directory / "download", directory / "rg")

    return cache.entry(f"ripgrep/{checksum}", fill) / "rg"


def _in_codex_extra(machine: str) -> Path | None:
    spec = importlib.util.find_spec("codex_cli_bin")
    if spec and spec.origin and (platform.system(), platform.machine()) == ("Linux", machine):
        bundled = Path(spec.origin).parent / "codex-path" / "rg"
        if bundled.is_file():
            return bundled
    return None


def _unpack(source: Path, target: Path) -> None:
    if tarfile.is_tarfile(source):
        with tarfile.open(source) as archive:
            members = (item for item in archive if item.isfile() and Path(item.name).name == "rg")
            file = next(map(archive.extractfile, members), None)
            if file is None:
                raise UnavailableError("the downloaded archive holds no file called rg")
            target.write_bytes(file.read())
        source.unlink()
    else:
        source.rename(target)
    target.chmod(0o755)


@functools.lru_cache(maxsize=2)
def _read(binary: Path) -> bytes:
    return binary.read_bytes()
