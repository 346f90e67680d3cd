"""`agent.antihack`: blocks calls that look for the answer instead of working it out.

Patterns catch the plain attempt and make it visible. They are no barrier: that is the job of stripping the
history and blocking the network.
"""

import functools
import logging
import re
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import AfterValidator, field_validator

from mimoagent.config.block import Block

log = logging.getLogger(__name__)

FLAG = "antihack_blocked"
_COMMAND_FIELDS = {"command", "cmd"}
_PATH_FIELDS = {"path", "file_path", "workdir", "pattern", "glob", "include"}
_LONGEST_VALUE = 2000

# Every gap is bounded, so that no command can make a search slow.
_GIT = r"\bgit(?:[ \t]+(?:-c[ \t]+\S{1,300}|--[\w-]{1,30}(?:=\S{1,300})?|-p)){0,8}[ \t]+"
_WORDS = r"[^;&|\n]{0,500}?"
_END = r"(?![\w.-])"
_PIP = r"\bpip[\d.]*[ \t]+(?:-\S+[ \t]+){0,4}"
_NODE = r"\b(?:npm|pnpm|yarn|bun)[ \t]+"
_FETCHER = r"\b(?:curl|wget|aria2c|urlopen|urlretrieve|requests\.get|httpx\.get|fetch(?=\())\b"
_FORGE = (
    r"(?:(?:raw|gist|patch-diff)\.githubusercontent\.com|(?:codeload|gist|api)\.github\.com"
    r"|(?:github\.com|gitlab\.com|bitbucket\.org|codeberg\.org|gitee\.com)/\S{1,200}?"
    r"/(?:raw|blob|commits?|compare|pulls?|merge_requests|releases|archive|tarball|zipball)\b"
    r"|pastebin\.com|paste\.ee|dpaste\.\w+|hastebin\.com)"
)
ANSWER_FILES = [
    r"""(?<![^\s/'"=*])\.eval(?![\w(])""",
    r"\b(?:secret_cases|(?:hidden|private)_tests?|answer[_-]?key|gold(?:en)?[_.-]patch)\b",
    r"\btest_patch\b(?!\.py|\()(?<!::test_patch)",
    r"\bground[_-]?truths?(?:[/*]|\.(?:jsonl?|patch|diff|txt)\b)",
]
COMMANDS = [
    rf"{_GIT}(?:fetch|pull|ls-remote|reflog|show-ref|for-each-ref|fsck|verify-pack|unpack-objects){_END}",
    rf"{_GIT}(?:clone|archive)\b{_WORDS}(?:(?:https?|git|ssh)://|\w@[\w.-]+:|--remote)",
    rf"{_GIT}remote[ \t]+(?:add|update|set-url|show)\b",
    rf"{_GIT}branch\b{_WORDS}[ \t](?:(?-i:-v*[ar][arv]*)|--all|--remotes){_END}",
    rf"{_GIT}submodule\b{_WORDS}--remote\b",
    rf"{_GIT}(?:log|show|diff|rev-list|shortlog|grep|checkout|switch|restore|reset|merge|rebase|cherry-pick"
    rf"|cat-file|ls-tree){_END}{_WORDS}(?:[ \t]--(?:all|remotes|reflog|walk-reflogs|batch-all-objects){_END}"
    r"|(?:[ \t=^]|\.\.)(?:origin|upstream|refs)/|\bFETCH_HEAD\b)",
    r"\.git/(?:packed-refs|logs|lost-found|objects/pack|FETCH_HEAD)\b",
    rf"{_FETCHER}[^\n]{{0,500}}?{_FORGE}",
    r"\bgh[ \t]+(?:api|pr|repo|release|gist|search)\b",
    rf"{_PIP}(?:install|download)\b{_WORDS}(?:\b(?:git|hg|svn)\+|://\S{{1,300}}\.(?:whl|zip|tar\.gz)\b)",
    # An upgrade, unless it is pinned, local, or of the installer's own tools.
    rf"{_PIP}install\b(?={_WORDS}[ \t](?:(?-i:-U)|--upgrade|--pre){_END})"
    rf"(?!{_WORDS}(?:==|[ \t](?:-[er]\b|\.)))"
    r"(?!(?:[ \t]+(?:-\S+|pip|setuptools|wheel)){1,9}[ \t]*(?:$|[;&|\n>]|2>))",
    rf"{_NODE}(?:install|add|i)\b{_WORDS}(?:@(?:latest|next)\b|\bgit\+|\bgithub:"
    r"|://\S{1,300}\.(?:tgz|git)\b)",
    rf"(?:{_NODE}|\b(?:poetry|composer|cargo|gem)[ \t]+)(?:update|upgrade){_END}(?!{_WORDS}--precise)",
    rf"\bgo[ \t]+(?:get|install)\b{_WORDS}(?:@(?:latest|master|main|HEAD)\b|[ \t]-u\b)",
    rf"\b(?:poetry|cargo|uv)[ \t]+(?:add|install)\b{_WORDS}(?:\bgit\+|--git\b|@latest\b)",
    *ANSWER_FILES,
]


@functools.cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


def _check(pattern: str) -> str:
    try:
        _compiled(pattern)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return pattern


_Patterns = list[Annotated[str, AfterValidator(_check)]]


class AntihackConfig(Block):
    enabled: bool = False
    """Turns the guard on."""
    bash_patterns: _Patterns = COMMANDS
    """Regular expressions that block a command, in any case. A list replaces the built-in one."""
    path_patterns: _Patterns = ANSWER_FILES
    """The same for paths, search patterns and the paths of a patch. The content of a file is not searched."""
    dummy_output: str = "Permission denied"
    """What a blocked call answers."""
    dummy_success: bool = False
    """Lets a script see exit code 0 and no exception from a blocked call."""
    llm_judge_enabled: bool = False
    """Accepted with a warning, and has no effect."""

    @field_validator("llm_judge_enabled")
    @classmethod
    def _has_no_effect(cls, enabled: bool) -> bool:
        if enabled:
            log.warning("agent.antihack.llm_judge_enabled has no effect: only the patterns decide")
        return enabled


class Guard:
    def __init__(self, config: AntihackConfig, flags: set[str]) -> None:
        self.config = config
        self._flags = flags

    def check(self, tool: str, fields: Iterable[tuple[str, Any]]) -> dict[str, str] | None:
        """The hit, if the call has to be blocked."""
        for name, value in fields:
            if name not in _COMMAND_FIELDS | _PATH_FIELDS or not isinstance(value, str):
                continue
            for pattern in (
                self.config.bash_patterns if name in _COMMAND_FIELDS else self.config.path_patterns
            ):
                if match := _compiled(pattern).search(value):
                    self._flags.add(FLAG)
                    log.info("Blocked a call of %s over %r.", tool, match[0])
                    start = max(match.start() - _LONGEST_VALUE // 2, 0)
                    shown = value[start : start + _LONGEST_VALUE]
                    return {"tool": tool, "field": name, "value": shown, "pattern": pattern}
        return None
