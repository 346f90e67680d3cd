"""What a rollout's graders printed."""

from collections.abc import Iterator, Mapping
from typing import Any

from mimoagent.viewer.screens import screen

_KEPT_CHARS = 5000
_JUDGE_REPORT = "\n=== rubric judge ===\n"


def printed(info: Mapping[str, Any], extra: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Each with its title, and whether only its end was saved."""
    return [
        {"title": title, "cut": is_cut, **screen(output)}
        for title, output, is_cut in _outputs(info, extra)
        if output.strip()
    ]


def _outputs(info: Mapping[str, Any], extra: Mapping[str, Any]) -> Iterator[tuple[str, str, bool]]:
    details = extra.get("reward_details") or {}
    # Without a verifier, the saved test output only repeats that of the reward functions.
    if not details or (info.get("reward_parts") or {}).keys() - details.keys():
        yield "Test output", *_of_tests(str(info.get("test_output") or ""), extra)
    for name, part in details.items():
        yield f"Output of {name}", str(part.get("output") or ""), False
    yield "Traceback", str(info.get("traceback") or ""), False


def _of_tests(output: str, extra: Mapping[str, Any]) -> tuple[str, bool]:
    is_cut = len(output) >= _KEPT_CHARS
    if extra.get("rubric_verdicts"):  # The page shows the verdicts in place of the judge's report.
        tests, has_report, _ = output.partition(_JUDGE_REPORT)
        output = tests if has_report and extra.get("reward_mode") == "both" else ""
    if is_cut and "\x1b" in output:  # The first line may begin with half an escape sequence.
        output = output.partition("\n")[2] or output
    return output, is_cut
