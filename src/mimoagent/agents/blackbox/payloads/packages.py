"""Where a CLI comes from, and how it is put into a payload's `app/` and started from there.

Every file is checked against a lock, and no package's own code runs. The pinned versions' locks are in
locks/; any other version is resolved when it is installed.
"""

import json
import re
import shutil
import tomllib
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

from mimoagent import cache
from mimoagent.agents.blackbox.payloads.archives import extract
from mimoagent.agents.blackbox.payloads.clients import CONDA_GLIBC, Clients, install_error

LOCKS = Path(__file__).with_name("locks")
Runtime = Literal["bun", "node", "python"]
RUNTIMES: dict[Runtime, str] = {"bun": "bun/bin/bun", "node": "node/bin/node", "python": "python/bin/python3"}

_MACHINES = {"x64": "x86_64", "arm64": "aarch64"}
_NPM_OPTIONS = ("--ignore-scripts", "--legacy-peer-deps", "--no-audit", "--no-fund", "--include=optional")
# A lock without addresses serves every mirror.
_NOT_LOCKED = ("resolved", "funding", "license", "engines", "deprecated")
_BROTLI = (
    "const fs = require('fs'), [from, to] = process.argv.slice(-2);"
    "fs.writeFileSync(to, require('zlib').brotliDecompressSync(fs.readFileSync(from)), {mode: 0o755})"
)


@dataclass(frozen=True, kw_only=True)
class Package(ABC):
    name: str
    """The agent's type."""
    version: str
    runtime: Runtime = "bun"
    """Runs the gateway's relay, and the CLI too unless that is a binary. bun is the smallest."""
    ripgrep: bool = False
    """Whether the CLI looks for `rg` on PATH, and would download it."""
    arch: str = "x64"

    lock_suffix: ClassVar[str] = ""

    @property
    def stem(self) -> str:
        return f"{self.name}-{self.version}-linux-{self.arch}"

    @property
    def lock_file(self) -> Path:
        return LOCKS / (self.stem + self.lock_suffix)

    def resolve(self, clients: Clients, scratch: Path) -> str:
        """A lock: today's versions and checksums of all that the CLI needs."""
        return ""

    def latest(self, clients: Clients, scratch: Path) -> str:
        raise install_error(f"{self.name} has no version `latest`: give a number")

    @abstractmethod
    def install(self, root: Path, lock: str, clients: Clients) -> None:
        """Adds the CLI to `root`, which has the runtime already."""

    @abstractmethod
    def command(self, root: str) -> list[str]: ...

    def _fill_in(self, text: str) -> str:
        # Builds named `baseline` also run on processors without AVX2.
        baseline = "-baseline" if self.arch == "x64" else ""
        machine = _MACHINES.get(self.arch, self.arch)
        return text.format(version=self.version, arch=self.arch, machine=machine, baseline=baseline)

    def _check_version(self, found: str | None, wanted: str) -> None:
        if found != wanted:
            raise install_error(f"version {wanted} was asked for, but {found} was installed")


@dataclass(frozen=True, kw_only=True)
class Npm(Package):
    package: str
    entry: str
    """The file to start, within the package. One that is only there as `.br` is decompressed."""
    release: str = "{version}"
    also: tuple[str, ...] = ()
    """More `name@version` to install: peers that it needs, and pins."""
    unused: tuple[str, ...] = ()
    """Patterns of large files in node_modules that a headless run does not need."""

    lock_suffix = ".json"

    def resolve(self, clients: Clients, scratch: Path) -> str:
        (scratch / "package.json").write_text("{}")
        wanted = map(self._fill_in, (f"{self.package}@{self.release}", *self.also))
        clients.npm("install", "--package-lock-only", "--save-exact", *_NPM_OPTIONS, *wanted, cwd=scratch)
        found = json.loads((scratch / "package-lock.json").read_text())["packages"]
        names, lines = {path.rpartition("node_modules/")[2] for path in found}, []
        for path, facts in found.items():
            kept = {key: value for key, value in facts.items() if key not in _NOT_LOCKED}
            # A mirror may lack the builds for other systems, and `npm ci` would miss them.
            for name in kept.get("optionalDependencies", {}).keys() - names:
                del kept["optionalDependencies"][name]
            lines.append(f"{json.dumps(path)}:{json.dumps(kept, separators=(',', ':'))}")
        return '{"lockfileVersion":3,"packages":{\n' + ",\n".join(lines) + "\n}}\n"

    def latest(self, clients: Clients, scratch: Path) -> str:
        return clients.npm("view", self._fill_in(self.package), "dist-tags.latest", cwd=scratch).strip()

    def install(self, root: Path, lock: str, clients: Clients) -> None:
        (app := root / "app").mkdir()
        (app / "package-lock.json").write_text(lock)
        (app / "package.json").write_text(json.dumps(json.loads(lock)["packages"][""]))
        clients.npm("ci", *_NPM_OPTIONS, cwd=app)
        installed = json.loads(
            (app / "node_modules" / self._fill_in(self.package) / "package.json").read_text()
        )
        self._check_version(installed.get("version"), self._fill_in(self.release))
        for pattern in self.unused:
            for path in list(app.glob(f"node_modules/{pattern}")):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        entry = root / self._entry
        if (packed := entry.with_name(f"{entry.name}.br")).exists():
            clients.run(root / RUNTIMES[self.runtime], "-e", _BROTLI, packed, entry, cwd=root)
            packed.unlink()
        entry.chmod(0o755)

    def command(self, root: str) -> list[str]:
        if not self.entry.endswith((".js", ".mjs")):
            return [f"{root}/{self._entry}"]
        # bun would obey the task's bunfig.toml and .env.
        options = ["--config=/dev/null", "--no-env-file"] if self.runtime == "bun" else []
        return [f"{root}/{RUNTIMES[self.runtime]}", *options, f"{root}/{self._entry}"]

    @property
    def _entry(self) -> str:
        return self._fill_in(f"app/node_modules/{self.package}/{self.entry}")


@dataclass(frozen=True, kw_only=True)
class PyPI(Package):
    package: str
    entry: str
    """`module:function`"""
    also: tuple[str, ...] = ()
    without: tuple[str, ...] = field(default=(), repr=False)
    """Dependencies that it never imports and that have no wheel: building one would run its code."""
    runtime: Runtime = "python"

    lock_suffix = ".txt"

    def resolve(self, clients: Clients, scratch: Path) -> str:
        (scratch / "wanted.in").write_text("\n".join([f"{self.package}=={self.version}", *self.also]))
        (scratch / "without.in").write_text("\n".join(self.without))
        options = self._options(clients.python() / "bin/python3")
        options += ["--excludes=without.in"] if self.without else []
        lock = clients.uv("pip", "compile", "wanted.in", "--format=pylock.toml", *options, cwd=scratch)
        return "".join(map(_requirement, tomllib.loads(lock)["packages"]))

    def install(self, root: Path, lock: str, clients: Clients) -> None:
        """Into the interpreter's own site-packages, so that no variable has to point there."""
        (pins := root / "requirements.txt").write_text(lock)
        options = [*self._options(root / RUNTIMES["python"]), "--require-hashes", "--no-deps"]
        # The payload is read-only, so what is not compiled now is compiled at every start.
        clients.uv("pip", "install", "--compile-bytecode", "--link-mode=copy", "-r", pins, *options, cwd=root)
        name = re.sub(r"\[.*", "", self.package).replace("-", "_")
        found = next(root.glob(f"python/lib/python3.*/site-packages/{name}-*.dist-info"), None)
        self._check_version(found.stem.removeprefix(f"{name}-") if found else None, self.version)

    def command(self, root: str) -> list[str]:
        module, function = self.entry.split(":")
        start = f"import sys, {module} as cli; sys.argv[0] = {self.name!r}; sys.exit(cli.{function}())"
        # -I keeps out the task's PYTHONPATH and its working directory.
        return [f"{root}/{RUNTIMES['python']}", "-IB", "-Xutf8", "-c", start]

    def _options(self, python: Path) -> list[str]:
        platform = self._fill_in("{machine}-manylinux_") + CONDA_GLIBC.replace(".", "_")
        return ["--quiet", "--only-binary=:all:", f"--python={python}", f"--python-platform={platform}"]


@dataclass(frozen=True, kw_only=True)
class GitHubRelease(Package):
    """A binary in a release's archive. It has no lock: `<NAME>_SHA256` in `install_env` checks it."""

    repository: str
    asset: str
    binary: str

    def install(self, root: Path, lock: str, clients: Clients) -> None:
        base = (clients.env.get("GITHUB_BASE") or "https://github.com").rstrip("/")
        url = f"{base}/{self.repository}/releases/download/v{self.version}/{self._fill_in(self.asset)}"
        cache.download(
            url, archive := root / "release.tar.gz", clients.env.get(f"{self.name.upper()}_SHA256")
        )
        extract(archive, root / "app/release", self._fill_in(self.asset))
        archive.unlink()
        found = next((path for path in (root / "app").rglob(self.binary) if path.is_file()), None)
        if found is None:
            raise install_error(f"{self._fill_in(self.asset)} holds no file called {self.binary}")
        found.chmod(0o755)
        (root / "app" / self.binary).symlink_to(found.relative_to(root / "app"))

    def command(self, root: str) -> list[str]:
        return [f"{root}/app/{self.binary}"]


def _requirement(package: dict[str, Any]) -> str:
    hashes = "".join(f" --hash=sha256:{wheel['hashes']['sha256']}" for wheel in package["wheels"])
    return f"{package['name']}=={package['version']}{hashes}\n"
