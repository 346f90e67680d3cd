"""Which files hold the settings of each test runner, and which part of each file is the runner's."""

import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fnmatch import translate

from mimoagent.grading.protection import settings

Merge = Callable[[bytes, bytes], bytes]


@dataclass(frozen=True, eq=False)
class Runner:
    signs: str
    """A regular expression for the commands and test files that point to it."""
    files: Mapping[str, Merge | None]
    """By the end of their paths. None is for a file that is the runner's as a whole."""
    in_home: tuple[str, ...] = ()
    """Those of `files` that it also reads from the user's home directory."""


def _whole(names: str) -> dict[str, Merge | None]:
    return dict.fromkeys(names.split())


def _if_it_was_there(merge: Merge) -> Merge:
    """To add a package to a project, or to remove one, is ordinary work."""
    return lambda baseline, current: merge(baseline, current) if baseline and current else current


_PYPROJECT = ("tool.pytest", "tool.tox", "project.entry-points.pytest11", "tool.poetry.plugins.pytest11")
_CARGO = (
    *("test", "lib.test", "lib.doctest", "lib.harness", "package.autotests"),
    *("profile.test", "workspace.default-members"),
)
_POM = (
    r"<artifactId>\s*maven-(surefire|failsafe)-plugin(?s:.*?)(</plugin>|\Z)"
    r"|<(skip|test|maven\.test\.|surefire\.|argLine|(excludedG|g)roups)[\w.]*(?<![vV]ersion)>[^<]*"
)
_GRADLE = r"""(?<![\w:/-])(test|Test)\b(?![:/-]).*|\b(excludedTaskNames|onlyIf|ignoreFailures|enabled)\b.*"""

PYTHON = Runner(
    r"\b(pytest|py\.test|unittest|python[\d.]*|tox)\b|\.py\b",
    {
        **_whole("pytest.ini .pytest.ini pytest.toml .pytest.toml"),
        "tox.ini": settings.merge_ini,
        "setup.cfg": settings.merge_ini,
        "pyproject.toml": functools.partial(settings.merge_toml, tables=_PYPROJECT),
    },
)
_NODE = Runner(
    r"\b(npm|npx|yarn|pnpm|jest|vitest|mocha|node +--test)\b|(test|spec)\S{0,200}\.[cm]?[jt]sx?\b",
    {
        **_whole("jest.config.* vitest.config.* vitest.workspace.* .mocharc.* mocha.opts"),
        **_whole(".npmrc .yarnrc .yarnrc.yml"),
        "package.json": settings.merge_package_json,
        "vite.config.*": functools.partial(settings.guard, parts=r"\btest\b['\"]?\s*[:,}=].*"),
    },
    in_home=(".npmrc",),
)
_GO = Runner(r"\bgo +test\b|\bgotestsum\b|_test\.go\b", _whole(".config/go/env"), in_home=(".config/go/env",))
_RUST = Runner(
    r"\bcargo\b|\.rs\b",
    {
        **_whole(".cargo/config .cargo/config.toml nextest.toml"),
        "Cargo.toml": _if_it_was_there(functools.partial(settings.merge_toml, tables=_CARGO)),
    },
    in_home=(".cargo/config", ".cargo/config.toml"),
)
_JAVA = Runner(
    r"\b(mvnw?|gradlew?)\b|\.(java|kt|groovy|scala)\b",
    {
        **_whole(".mvn/*.config .mvn/extensions.xml .m2/settings.xml .mavenrc mvnw"),
        **_whole(".gradle/init.gradle* .gradle/init.d/* gradlew junit-platform.properties"),
        "pom.xml": _if_it_was_there(functools.partial(settings.guard, parts=_POM)),
        "*.gradle": _if_it_was_there(functools.partial(settings.guard, parts=_GRADLE)),
        "*.gradle.kts": _if_it_was_there(functools.partial(settings.guard, parts=_GRADLE)),
    },
    in_home=(".m2/settings.xml", ".mavenrc", ".gradle/init.gradle*", ".gradle/init.d/*"),
)
RUNNERS = (PYTHON, _NODE, _GO, _RUST, _JAVA)

_PATTERNS = [
    (re.compile(translate(pattern)).match, pattern.count("/"), runner, merge)
    for runner in RUNNERS
    for pattern, merge in runner.files.items()
]


@functools.lru_cache(maxsize=4096)
def owner_of(path: str) -> tuple[Runner | None, Merge | None]:
    """The runner whose settings the absolute `path` holds, and how to undo changes to them."""
    parts = path.split("/")
    for matches, depth, runner, merge in _PATTERNS:
        if matches("/".join(parts[-1 - depth :])):
            return runner, merge
    return None, None
