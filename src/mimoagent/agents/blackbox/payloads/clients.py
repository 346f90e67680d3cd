"""Runs the package managers that a payload is built with. All of this blocks.

Each finds its registry by its own settings, unless `install_env` names a mirror.
"""

import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from pathlib import Path

from mimoagent import cache
from mimoagent.errors import InfraError

CONDA_GLIBC = "2.28"
_ARCHITECTURES = {"x86_64": "x64", "aarch64": "arm64"}
_MIRRORS = {"NPM_REGISTRY": "npm_config_registry", "PIP_INDEX_URL": "UV_DEFAULT_INDEX"}
_UNUSED_IN_A_PREFIX = ("include", "conda-meta", "compiler_compat", "share/man", "share/doc")
_COMPILE = ("-Im", "compileall", "-qf", "-x/(site-packages|tests?)/", "--invalidation-mode=unchecked-hash")
# For a machine with uv but no conda client: conda's own library does the same.
_RATTLER = "py-rattler==0.28.0"
_CREATE_WITH_RATTLER = """
import asyncio, sys, rattler
async def create(prefix, channel, *specs):
    machine = rattler.VirtualPackage.detect(rattler.VirtualPackageOverrides.from_env())
    records = await rattler.solve([channel], specs, virtual_packages=machine)
    await rattler.install(records, prefix, execute_link_scripts=False, show_progress=False)
asyncio.run(create(*sys.argv[1:]))
"""


def install_error(message: str) -> InfraError:
    """An error that stops the run, since every other rollout would fail in the same way."""
    return InfraError(message, cause="install_failed", fatal=True)


def architecture(machine: str) -> str:
    """npm's name for what `uname -m` prints."""
    return _ARCHITECTURES.get(machine, machine)


def host_architecture() -> str:
    if sys.platform != "linux" or platform.machine() not in _ARCHITECTURES:
        raise install_error(
            "payloads are built only on Linux, on x86-64 or Arm. Run `mimoagent payload` there, "
            "and give its archive as agent.payload_path"
        )
    return architecture(platform.machine())


class Clients:
    """The package managers, for one installation. `cancel` may be called from another thread."""

    def __init__(self, install_env: Mapping[str, str], timeout: float) -> None:
        self.env = {**os.environ, **install_env, "CONDA_OVERRIDE_GLIBC": CONDA_GLIBC}
        self.env |= {theirs: self.env[ours] for ours, theirs in _MIRRORS.items() if self.env.get(ours)}
        self._timeout = timeout
        self._deadline = time.monotonic() + timeout
        self._cancelled = threading.Event()

    def cancel(self) -> None:
        self._cancelled.set()

    def npm(self, *arguments: str, cwd: Path) -> str:
        if npm := self._which("npm"):
            return self.run(npm, *arguments, cwd=cwd)
        node = self.node()
        return self.run(
            node / "bin/node", node / "lib/node_modules/npm/bin/npm-cli.js", *arguments, cwd=cwd, name="npm"
        )

    def uv(self, *arguments: str | Path, cwd: Path) -> str:
        if not (uv := self._which("uv")):
            raise install_error("uv is not on PATH, and Python packages are installed with it")
        return self.run(uv, *arguments, cwd=cwd)

    def node(self) -> Path:
        return self.conda("nodejs=24.16")

    def python(self) -> Path:
        return self.conda("python=3.12")

    def conda(self, spec: str) -> Path:
        """A prefix with conda-forge's build of `spec`. The programs that we take work wherever it is."""

        def fill(directory: Path) -> None:
            with tempfile.TemporaryDirectory(dir=directory) as scratch:
                prefix = Path(scratch, "prefix")
                self._create_prefix(prefix, spec)
                for unused in _UNUSED_IN_A_PREFIX:
                    shutil.rmtree(prefix / unused, ignore_errors=True)
                for library in prefix.glob("lib/python3.??"):
                    # Copying outdates its bytecode, which a read-only payload could not renew.
                    self.run(prefix / "bin/python3", *_COMPILE, library, cwd=prefix)
                for child in prefix.iterdir():
                    child.rename(directory / child.name)

        return cache.entry(f"runtimes/{spec.replace('=', '-')}-linux-{host_architecture()}", fill)

    def run(self, *argv: str | Path, cwd: Path, name: str = "") -> str:
        """Runs a program on the host, and returns what it printed."""
        name = name or Path(argv[0]).name
        with subprocess.Popen(
            argv,
            cwd=cwd,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="replace",
            start_new_session=True,
        ) as process:
            try:
                stdout, stderr = self._wait(process, name)
            except BaseException:
                os.killpg(process.pid, signal.SIGKILL)
                raise
        if process.returncode:
            raise install_error(f"{name} failed: {(stderr or stdout)[-2000:].strip()}")
        return stdout

    def _wait(self, process: "subprocess.Popen[str]", name: str) -> tuple[str, str]:
        while not self._cancelled.is_set():
            if time.monotonic() > self._deadline:
                raise install_error(f"{name} was not done after agent.install_timeout ({self._timeout:g} s)")
            try:
                return process.communicate(timeout=0.2)
            except subprocess.TimeoutExpired:
                continue
        raise install_error("it was cancelled")

    def _create_prefix(self, prefix: Path, spec: str) -> None:
        channel = self.env.get("CONDA_CHANNEL") or "conda-forge"
        if conda := self._which("micromamba") or self._which("mamba") or self._which("conda"):
            options = ["--yes", "--quiet", "--copy", "--override-channels", "--channel", channel]
            options += ["--skip-run-link-scripts"] if conda.endswith("micromamba") else []
            self.run(conda, "create", *options, "--prefix", prefix, spec, cwd=prefix.parent)
        elif self._which("uv"):
            python = ["run", "--no-project", "--python", sys.executable, "--with", _RATTLER, "python"]
            self.uv(*python, "-c", _CREATE_WITH_RATTLER, prefix, channel, spec, cwd=prefix.parent)
        else:
            raise install_error(
                f"{spec} comes from conda-forge, which takes uv, micromamba, mamba or conda; none is on PATH"
            )

    def _which(self, program: str) -> str | None:
        return shutil.which(program, path=self.env.get("PATH"))
