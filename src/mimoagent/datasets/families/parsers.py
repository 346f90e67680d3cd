"""Reads test results from a log, under the names that the official harness gives them.

A row's test lists were made by the official parsers, so their quirks are part of the format: most cut a name
at its first space, and a few listed "tests" are stray lines of output. Each parser is linear in the log.
"""

import functools
import re
from collections.abc import Callable, Iterable, Iterator

from mimoagent.errors import InconclusiveError

PASSED, FAILED, SKIPPED, ERROR, XFAIL = STATUSES = ("PASSED", "FAILED", "SKIPPED", "ERROR", "XFAIL")

Result = tuple[str, str]
"""A test and its status. A log may report a test more than once."""
Parser = Callable[[str], Iterable[Result]]

_COLOUR = re.compile(r"\[\d+m")
_CONTROL_CHARACTERS = re.compile(r"[\x01-\x09\x0b-\x1f]")
_COUNT = re.compile(r"\[\d+\]")


def guarded(name: str, owners: Parser) -> Parser:
    """For a parser of someone else's, which may raise anything, since the agent's code writes the log."""

    def parse(log: str) -> Iterable[Result]:
        try:
            return list(owners(log))
        except Exception as error:
            message = f"{name} cannot read the log: {error!r}"
            raise InconclusiveError(message, cause="log_unreadable") from error

    return parse


def pytest(log: str) -> Iterator[Result]:
    for line in log.split("\n"):
        if line.startswith(STATUSES):
            words = (line.replace(" - ", " ") if line.startswith(FAILED) else line).split(maxsplit=2)
            if len(words) > 1 and not _is_skip_count(words):
                yield words[1], words[0]


def _is_skip_count(words: list[str]) -> bool:
    return words[0] == SKIPPED and _COUNT.fullmatch(words[1]) is not None


def pytest_with_paths(log: str) -> Iterator[Result]:
    """A parameter that is an absolute path is known by its last part."""
    for test, status in pytest(log):
        function, _, rest = test.partition("[")
        parameter, closed, _ = rest.rpartition("]")
        if parameter.startswith("/") and not parameter.startswith("//") and "*" not in parameter:
            parameter = parameter[parameter.rindex("/") :]
        yield f"{function}[{parameter}]" if closed else test, status


def pytest_in_colour(log: str, *, whole_names: bool = True) -> Iterator[Result]:
    """Also reads old versions' `name STATUS`. Before swebench 5, names were cut here too."""
    for line in _CONTROL_CHARACTERS.sub("", _COLOUR.sub("", log)).split("\n"):
        if line.startswith(STATUSES):
            words = (line.partition(" - ")[0] if line.startswith(FAILED) else line).split()
            if len(words) > 1 and not _is_skip_count(words):
                yield " ".join(words[1:]) if whole_names else words[1], words[0]
        elif line.endswith(STATUSES) and len(words := line.split()) > 1:
            yield (" ".join(words[:-1]), words[-1]) if whole_names else (words[0], words[1])


pytest_in_colour_cut = functools.partial(pytest_in_colour, whole_names=False)


def pydantic(log: str) -> Iterator[Result]:
    return pytest_in_colour_cut(re.sub(r"FAILED ?\[[^\]\n]{0,99}\]", FAILED, _COLOUR.sub("", log)))


_STATUS = "|".join(STATUSES)
_VERBOSE = re.compile(rf"^(?:\[gw\d+\] (?:\[ *\d+%\] )?({_STATUS}) (\S+)|(\S+)[ \t]+({_STATUS}))", re.M)


def pytest_verbose(log: str) -> Iterator[Result]:
    """The lines that `--verbose` prints as the tests run, with or without xdist."""
    for status, test, plain_test, plain_status in _VERBOSE.findall(log):
        yield test or plain_test, status or plain_status


def r2e(log: str) -> Iterator[Result]:
    """pytest's summary, with names that leave the file out.

    The owner reads a failure whose message says PASSED as a pass. Its true status comes first, as a doubt.
    """
    for line in without_colours(log).partition("short test summary info")[2].split("\n"):
        if status := next((status for status in (PASSED, FAILED, ERROR) if status in line), None):
            test = ".".join(line.rstrip().split("::")[1:]).partition(" - ")[0]
            if status == PASSED and line.startswith((FAILED, ERROR)):
                yield test, FAILED
            yield test, status


def without_colours(text: str) -> str:
    return re.sub(r"\x1b\[[\d;]*m", "", text)


def matplotlib(log: str) -> Iterator[Result]:
    return pytest(log.replace("MouseButton.LEFT", "1").replace("MouseButton.RIGHT", "3"))


def seaborn(log: str) -> Iterator[Result]:
    for line in log.split("\n"):
        words = line.split(maxsplit=2)
        if len(words) < 2:
            continue
        if line.startswith(FAILED):
            yield words[1], FAILED
        elif f" {PASSED} " in line:
            if words[1] == PASSED:
                yield words[0], PASSED
        elif line.startswith(PASSED):
            yield words[1], PASSED


_SYMPY_ENDINGS = {"ok": PASSED, "F": FAILED, "E": ERROR}


def sympy(log: str) -> Iterator[Result]:
    for line in log.split("\n"):
        # A traceback's heading: `____ path.py:test_name ____`.
        heading = line.partition(" ")[2].rpartition(" ")[0]
        if ".py:" in heading:
            yield heading, FAILED
        start, _, ending = line.strip().rpartition(" ")
        if start.startswith("test_") and ending in _SYMPY_ENDINGS:
            yield start.split(maxsplit=1)[0], _SYMPY_ENDINGS[ending]


_DJANGO_PASSES = (" ... ok", " ... OK", " ...  OK")
_DJANGO_FAILURES = {"FAIL": FAILED, "ERROR": ERROR}
_DJANGO_BANNER = " ... Testing against Django installed in "
_DJANGO_VERSION_TEST = "--version is equivalent to version"
_DJANGO_GLUED_TEST = "Applying sites.0002_alter_domain_unique...test_no_migrations"


def django(log: str) -> Iterator[Result]:
    """Other output can come between `name ... ` and its `ok`, the runner's own late banner included."""
    running = before_banner = None
    previous = ""
    for line in map(str.strip, log.split("\n")):
        if " ... " in line:
            running = line.partition(" ... ")[0]
        if before_banner is None and _DJANGO_BANNER in line:
            before_banner = line.partition(_DJANGO_BANNER)[0]
        yield from _django_line(line)
        if running is not None and line.startswith("ok"):
            yield running, PASSED
        if before_banner is not None and line == "ok" and previous.endswith(" silenced)."):
            yield before_banner, PASSED
            before_banner = None
        previous = line


def _django_line(line: str) -> Iterator[Result]:
    if _DJANGO_VERSION_TEST in line:
        yield _DJANGO_VERSION_TEST, PASSED
    if line.endswith(_DJANGO_PASSES):
        if line.startswith(_DJANGO_GLUED_TEST):
            line = line.partition("...")[2]
        yield line.rpartition(" ... ")[0], PASSED
    if " ... skipped" in line:
        yield line.partition(" ... skipped")[0], SKIPPED
    for word, status in _DJANGO_FAILURES.items():
        if line.endswith(f" ... {word}"):
            yield line.partition(f" ... {word}")[0], status
        if line.startswith(f"{word}:") and len(words := line.split(maxsplit=2)) > 1:
            yield words[1], status


_OFFICIAL_NAMES: dict[Parser, str] = {
    pytest: "pytest astroid flask marshmallow pvlib pyvista sqlfluff xarray",
    pytest_with_paths: "pytest_options pydicom pylint requests",
    pytest_in_colour: "pytest_v2 astropy scikit sphinx",
    matplotlib: "matplotlib",
    seaborn: "seaborn",
    sympy: "sympy",
    django: "django",
}
BY_NAME = {f"parse_log_{name}": parser for parser, names in _OFFICIAL_NAMES.items() for name in names.split()}
"""By a row's `log_parser`."""

OF_PYTEST_SUMMARY = (pytest, pytest_with_paths, pytest_in_colour_cut, pydantic)
