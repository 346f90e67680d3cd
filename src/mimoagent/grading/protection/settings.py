"""Undoes edits to the part of a shared file that steers the test runner, and keeps the other edits.

Each function takes the baseline's content and today's, empty for a missing file, and returns what the file
should hold. That is today's own bytes if the part is unchanged.
"""

import json
import posixpath
import re
import tomllib
from collections.abc import Collection, Mapping
from typing import Any

import tomli_w

from mimoagent.worktree.paths import is_inside
from mimoagent.worktree.script import decode, encode

_INI_SECTIONS = re.compile(r"pytest|tool:pytest|tox(:.*)?|testenv(:.*)?")
_FINDER_MAPPING = re.compile(r"^MAPPING\b.*?\{(.*)", re.MULTILINE)
_TEST_SCRIPT = re.compile(r"(pre|post)?test\b.*")
_RUNS_TESTS = re.compile(r"(?<![\w.-])(_?mocha|jest|vitest|--test|(npm|yarn|pnpm)( run)? test)(?![\w./-])")
_BRACE = re.compile("[{}]")
# With a quote or a star, such a line could end a string or a comment and go on as code.
_COMMENT_LINE = re.compile(r"""^[ \t]*//[^\n\r\u2028\u2029'"`*$\\]*\r?$""", re.MULTILINE)
_PACKAGE_KEYS = ("jest", "mocha")


def merge_ini(baseline: bytes, current: bytes) -> bytes:
    """For tox.ini and setup.cfg."""
    wanted, _ = _split_ini(baseline)
    present, rest = _split_ini(current)
    if [section.rstrip() for section in wanted] == [section.rstrip() for section in present]:
        return current
    return encode("".join(f"{section.rstrip()}\n\n" for section in (*rest, *wanted) if section.strip()))


def merge_toml(baseline: bytes, current: bytes, tables: Collection[str]) -> bytes:
    """`tables` are the dotted keys that are the runner's."""
    paths = [tuple(table.split(".")) for table in tables]
    try:
        before, after = tomllib.loads(baseline.decode()), tomllib.loads(current.decode())
        changed = [keys for keys in paths if _lookup(before, keys) != _lookup(after, keys)]
        for keys in changed:
            _replace(after, keys, _lookup(before, keys))
        return tomli_w.dumps(after).encode() if changed else current
    except (ValueError, TypeError, AttributeError, RecursionError):
        # The runner's parser may accept what ours does not. But this may be a template, and no TOML at all.
        return baseline if re.search(rb"test|tox|\\[uUx]", baseline + current) else current


def merge_package_json(baseline: bytes, current: bytes) -> bytes:
    """A new package keeps its scripts, since nothing else would run its tests."""
    if not current:
        return current
    try:
        before, after = json.loads(baseline or b"{}"), json.loads(current)
        scripts = {**before.get("scripts", {}), **after.get("scripts", {})} if baseline else {}
        paths: list[tuple[str, ...]] = [(key,) for key in _PACKAGE_KEYS]
        runs_tests = {
            name for name, text in before.get("scripts", {}).items() if _RUNS_TESTS.search(str(text))
        }
        runs_tests |= {f"{hook}{name}" for name in runs_tests for hook in ("pre", "post")}
        paths += [("scripts", name) for name in scripts if name in runs_tests or _TEST_SCRIPT.fullmatch(name)]
        changed = [keys for keys in paths if _lookup(before, keys) != _lookup(after, keys)]
        for keys in changed:
            _replace(after, keys, _lookup(before, keys))
        return f"{json.dumps(after, indent=2)}\n".encode() if changed else current
    except (ValueError, TypeError, AttributeError, RecursionError):
        return baseline if re.search(rb"test|jest|mocha|\\u", baseline + current) else current


def guard(baseline: bytes, current: bytes, parts: str) -> bytes:
    """For a file that cannot be merged, which is put back whole if the runner's part of it has changed.

    That part is what the regular expression `parts` matches, with any block in braces that a match opens.
    """
    return (
        current if _find_parts(decode(baseline), parts) == _find_parts(decode(current), parts) else baseline
    )


def _find_parts(text: str, parts: str) -> list[list[str]]:
    found = []
    text = _COMMENT_LINE.sub("", text)
    pattern, end = re.compile(parts), 0
    while match := pattern.search(text, end):
        end, depth = match.end(), match[0].count("{") - match[0].count("}")
        while depth > 0 and (brace := _BRACE.search(text, end)):
            end, depth = brace.end(), depth + (1 if brace[0] == "{" else -1)
        found.append(text[match.start() : end].split())
    return found


def plugins_in(entry_points: bytes) -> set[str]:
    return {line for line, is_plugin in _entry_points(entry_points) if is_plugin}


def without_new_plugins(current: bytes, known: Collection[str]) -> bytes:
    """For entry_points.txt. A plugin that the baseline has stays, so that it can be reinstalled."""
    if all(plugin in known for plugin in plugins_in(current)):
        return current
    lines = (line for line, is_plugin in _entry_points(current) if not is_plugin or line in known)
    return encode("".join(f"{line}\n" for line in lines))


def merge_pth(baseline: bytes, current: bytes, root: str, finders: Mapping[str, bytes]) -> bytes:
    """For a .pth file, which may gain the directories that an editable install of the task's code adds.

    A new line that runs one of setuptools' `finders`, by module name, gives way to that finder's directories.
    """
    before, after = (
        [line for line in decode(data).splitlines() if line.strip()] for data in (baseline, current)
    )
    new = [line for line in after if line not in before]
    for name, finder in finders.items():
        if f"import {name}; {name}.install()" in new and (mapping := _FINDER_MAPPING.search(decode(finder))):
            new += map(posixpath.dirname, re.findall(r": '([^'\\]+)'", mapping[1]))
    added = [line for line in dict.fromkeys(new) if is_inside(posixpath.normpath(line), root)]
    if set(after) == {*before, *added}:
        return current
    return encode("".join(f"{line}\n" for line in (*before, *added)))


def _split_ini(data: bytes) -> tuple[list[str], list[str]]:
    """The sections that steer a runner, and the others, split where pytest's parser splits them."""
    sections: list[tuple[str, list[str]]] = [("", [])]
    for line in decode(data).removeprefix("\ufeff").splitlines(keepends=True):
        if line[0] == "[" and (header := re.fullmatch(r"\[(.*)\]", re.split("[#;]", line)[0].rstrip())):
            sections.append((header[1].strip(), []))
        sections[-1][1].append(line)
    steering: list[str] = []
    others: list[str] = []
    for name, lines in sections:
        text = "".join(lines)
        (steering if _INI_SECTIONS.fullmatch(name) or "pytest11" in text else others).append(text)
    return steering, others


def _entry_points(data: bytes) -> list[tuple[str, bool]]:
    lines, group = [], ""
    for line in filter(None, map(str.strip, decode(data).splitlines())):
        if is_header := line.startswith("[") and line.endswith("]"):
            group = line.strip("[] \t")
        lines.append((re.sub(r"\s*=\s*", " = ", line), group == "pytest11" and not is_header))
    return lines


def _lookup(table: Any, keys: tuple[str, ...]) -> Any:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table


def _replace(table: dict[str, Any], keys: tuple[str, ...], value: Any) -> None:
    for key in keys[:-1]:
        table = table.setdefault(key, {})
    if value is None:
        del table[keys[-1]]
    else:
        table[keys[-1]] = value
