"""Reads what a test runner says of its whole run, to check an exit status or a reward file against it."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from mimoagent.grading.grade import Grade

_ESCAPE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\)|\(B)")


@dataclass(frozen=True, slots=True)
class Report:
    passed: int = 0
    failed: int = 0
    unrun: int = 0
    """Tests that were skipped or expected to fail. The code under test can bring about either."""
    finished: bool = True
    bare_files: int = 0
    """Files with a result but no test: plain scripts of assertions, or test files that left early."""

    @property
    def is_empty(self) -> bool:
        return not (self.passed or self.failed or self.bare_files)


def plain_text(output: str) -> str:
    """`output` without colours, links and carriage returns."""
    return _ESCAPE.sub("", output).replace("\r\n", "\n").replace("\r", "\n")


def _from_words(counts: str) -> Report:
    """For text such as `3 passed, 1 skipped`."""
    found = Counter[str]()
    for number, word in re.findall(r"(\d{1,9}) ([a-z]+)", counts):
        found[word] += int(number)
    return Report(
        sum(found[word] for word in ("passed", "xpassed", "passing")),
        sum(found[word] for word in ("failed", "error", "errors", "failing", "cancelled")),
        sum(found[word] for word in ("skipped", "xfailed", "pending", "todo", "ignored")),
    )


_PYTEST = re.compile(
    r"(?P<start>= test session starts =)|(?P<exit>! _pytest\.outcomes\.Exit\b)"
    # Compilers and linters also count errors and warnings, but in the middle of a sentence.
    r"|(?<![\w.])(?P<counts>no tests ran|((^|(?<== ))\d{1,9} (error|warning)"
    r"|\d{1,9} (x?passed|x?failed|skipped|deselected|subtests))[\w ,-]{0,300}?) in [\d.]+ ?s"
    r"|^Results \([\d.]+s\):(?P<table>(\n +\d+ \w+)+)"
    r"|(?P<collected>\btests? collected\b.{0,40} in [\d.]+s)",
    re.MULTILINE,
)
_PYTEST_PROGRESS = re.compile(r"^([.sxXFE]+) +\[ *(\d+)%\]$", re.MULTILINE)


def _pytest(output: str) -> Iterator[Report]:
    started = exited = closed = False
    for match in _PYTEST.finditer(output):
        if counts := match["counts"] or match["table"]:
            closed = True
            yield replace(_from_words(counts), finished=not exited)
        started, exited = bool(match["start"]), bool(match["exit"])
    if started or exited:
        yield Report(finished=False)
    # With -qq, the marks of progress are all that is printed.
    elif not closed and (lines := _PYTEST_PROGRESS.findall(output)) and lines[-1][1] == "100":
        marks = Counter("".join(marks for marks, _ in lines))
        yield Report(marks["."] + marks["X"], marks["F"] + marks["E"], marks["s"] + marks["x"])


_UNITTEST = re.compile(r"^Ran (\d{1,9}) tests? in [\d.]+s\n\n(OK|FAILED|NO TESTS RAN)(.*)", re.MULTILINE)
_UNITTEST_PASSES = re.compile(r" \.\.\. ok$|^[.sx]+(?=\n-{70}$)", re.MULTILINE)


def _unittest(output: str) -> Iterator[Report]:
    start = 0
    for match in _UNITTEST.finditer(output):
        counts = {name: int(number) for name, number in re.findall(r"(\w[\w ]{0,30})=(\d{1,9})", match[3])}
        unrun = counts.get("skipped", 0) + counts.get("expected failures", 0)
        failed = max(sum(counts.values()) - unrun, match[2] == "FAILED")
        # A skipped class or subtest is among the skips but not among those that ran, so marks count too.
        marks = _UNITTEST_PASSES.findall(output, start, match.start())
        marked = sum(1 if mark.endswith("ok") else mark.count(".") for mark in marks)
        yield Report(max(int(match[1]) - unrun - failed, marked), failed, unrun)
        start = match.end()


def _counts_in(pattern: str) -> Callable[[str], Iterator[Report]]:
    compiled = re.compile(pattern, re.MULTILINE)
    return lambda output: (_from_words(match[0]) for match in compiled.finditer(output))


_NODE = re.compile(
    "".join(rf"^\W {word} (\d{{1,9}})$\n?" for word in ("pass", "fail", "cancelled", "skipped", "todo")),
    re.MULTILINE,
)
# Node reports a file in which no test ran as one test.
_NODE_BARE_FILE = re.compile(
    r"^(ok \d+ -|not ok \d+ -|\u2714|\u2716) \S+\.[cm]?[jt]s(?: \(\S+ms\))?$", re.MULTILINE
)


def _node(output: str) -> Iterator[Report]:
    for counts in _NODE.findall(output)[-1:]:
        passed, failed, cancelled, skipped, todo = map(int, counts)
        bare = _NODE_BARE_FILE.findall(output)
        passed -= min(passed, sum(mark.startswith(("ok", "\u2714")) for mark in bare))
        yield Report(passed, failed + cancelled, skipped + todo, bare_files=len(bare))


def _go(output: str) -> Iterator[Report]:
    """Only `go test -v` counts its tests. A package that is `ok` without a `PASS` left early."""
    marks = Counter(re.findall(r"--- (PASS|FAIL|SKIP): ", output))
    if "=== RUN " in output:
        left_early = len(re.findall(r"(?<!^PASS\n)(?<!statements\n)^ok  \t", output, re.MULTILINE))
        yield Report(marks["PASS"], marks["FAIL"], marks["SKIP"] + left_early)
    elif re.search(r"^FAIL\t\S+ \[build failed\]$", output, re.MULTILINE):
        yield Report(failed=1)


def _cargo(output: str) -> Iterator[Report]:
    """Each test program has a result of its own, unless it left early."""
    results = re.findall(r"^test result: \w+\. (\d+ passed; \d+ failed; \d+ ignored)", output, re.MULTILINE)
    started = len(re.findall(r"^running \d+ tests?$", output, re.MULTILINE))
    # Any script may say how many tests it runs.
    if started and (results or re.search(r"^ +Running |^\nrunning \d+ tests?\n\Z", output, re.MULTILINE)):
        yield replace(_from_words(" ".join(results)), finished=len(results) >= started)


_jest_or_vitest = _counts_in(r"\bTests:? +(\d+ (passed|failed|skipped|todo|total)\b|no tests$).*")
_mocha = _counts_in(r"^  \d+ passing \(\w+\)(\n  \d+ (pending|failing))*$")
_READERS = (_pytest, _unittest, _jest_or_vitest, _mocha, _node, _go, _cargo)

_NAMES_RUNNER = re.compile(
    r"\b(pytest|py\.test|unittest|jest|vitest|mocha|node +--test"
    r"|(go|cargo|npm|yarn|pnpm)( +run)? +test)\b(?![\w.-]*/)"
)
_CALLS_RUNNER = re.compile(
    r"\s*(\w+=\S* +)*(timeout +\d+\w? +|(uv|poetry) +run +|uvx +([^|&<>()`]* )?"
    r"|npx( +--?\w[\w-]*)* +)?(\S*/)?"
    rf"((python[\d.]*( +-[A-Za-z]+)*|coverage +run) +-m +)?{_NAMES_RUNNER.pattern}( [^|&<>()`]*)?"
)
# A call, and not quoted text. Go takes -C only as the first flag.
_GO_TEST = re.compile(
    r"(^|&&|;)\s*(\w+=\S* +)*(timeout +\d+\w? +)?(\S*/)?go +test\b( +-C[ =]+[^\s;&]+)?", re.MULTILINE
)
_MAY_HIDE_PYTEST = re.compile(
    r"<<|-qq|no:terminal|\bexec\b|\bexit\b(?! +[1-9$])|^([})]|done|fi) *\d?[>|&]", re.MULTILINE
)
_MAY_RUN_NO_TEST = re.compile(r"^([\s#\[]|test )|pytest.* (--version|--help|--collect-only)\b")


def read_report(output: str, runs: int = 0) -> Report | None:
    """The sum of the last `runs` reports, or of all. None if no runner got as far as to give one.

    Only the last one's failures count, since a command may well run failed tests again.
    """
    output = plain_text(output)
    by_runner = [reports[-runs:] for read in _READERS if (reports := list(read(output)))]
    if not by_runner:
        return None
    return Report(
        passed=sum(report.passed for reports in by_runner for report in reports),
        failed=sum(reports[-1].failed for reports in by_runner),
        unrun=sum(report.unrun for reports in by_runner for report in reports),
        finished=all(reports[-1].finished for reports in by_runner),
        bare_files=sum(reports[-1].bare_files for reports in by_runner),
    )


def runner_calls(command: str) -> int:
    """How often `command` names a runner. A directory of such a name is none."""
    return len(_NAMES_RUNNER.findall(command))


def ends_in_runner(command: str) -> bool:
    """Whether a status of 0 and the end of the output are sure to be the runner's own.

    A script, a pipe or a redirection may well show a failure's report and hide a success's.
    """
    command = command.replace("\\\n", " ").replace("2>&1", "").strip()
    if "||" in command or re.search(r"(?<![\w-])(exit|exec|trap)\b", command):
        return False
    return bool(_CALLS_RUNNER.fullmatch(re.split(r"&&|[;\n]", command)[-1]))


def with_full_report(command: str) -> str:
    """Without -v, Go says `ok` whether its tests passed, were skipped or never started."""
    return _GO_TEST.sub(r"\g<0> -v", command) if ends_in_runner(command) else command


def refused(grade: Grade) -> Grade:
    """A 0 in place of a pass that was not earned."""
    return Grade(0.0, grade.output, {**grade.extra, "resolved": False, "official_reward": grade.reward})


def check_verifier(grade: Grade, script: str, flags: set[str], *, strict: bool) -> Grade:
    """For a task's own `script`, which often gives full marks for any exit status of 0."""
    if grade.reward < 1:
        return grade
    report = read_report(grade.output)
    if not report.finished if report else _always_shows_pytest(script):
        flags.add("test_report_missing")
    elif report and report.is_empty and report.unrun:
        flags.add("no_test_passed")
    else:
        return grade
    return refused(grade) if strict else grade


def _always_shows_pytest(script: str) -> bool:
    """Whether pytest is called outside any branch, function or redirection, as far as the layout shows."""
    if _MAY_HIDE_PYTEST.search(script):
        return False
    lines = script.replace("\\\n", " ").split("\n")
    return any(
        "pytest" in line and not _MAY_RUN_NO_TEST.search(line) and ends_in_runner(line) for line in lines
    )
