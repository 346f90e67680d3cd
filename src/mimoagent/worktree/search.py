"""Looks for a reference patch's added lines where an agent could: on the disk, and in every git history."""

import posixpath
import re
import secrets
from collections import defaultdict
from dataclasses import dataclass

from mimoagent.environments.base import Environment
from mimoagent.worktree.patches import touched_paths
from mimoagent.worktree.script import decode, encode, run_script

_SHORTEST_LINE = 10
_PROSE = re.compile(r"\.(md|rst|txt)$|(^|/)(change|news|history|license)[^/.]*$", re.IGNORECASE)

# Each place is a line that starts with $MARK, and the lines after it are the wanted texts that it holds.
_SEARCH = r"""
find "$TOP" \( -path /proc -o -path /sys -o -path /dev -o -path "$T" \) -prune -o \
  -type d -name objects -exec sh -c 'printf "%s\n" "${1%/*}" >>"$0"' "$T/stores" {} \; -o \
  -type f -size +0 -size -65536 -print0 2>/dev/null |
  xargs -0 grep -lsF -f "$T/added" /dev/null >"$T/files" || :
while IFS= read -r file; do
  printf '%s %s\n' "$MARK" "$file"
  grep -aoF -f "$T/wanted" "$file" | sort -u
done <"$T/files" >"$T/out/found"

touch "$T/stores"
while IFS= read -r store; do
  [ -f "$store/HEAD" ] && command -v git >/dev/null || continue
  git -c safe.directory='*' --git-dir="$store" cat-file --batch-all-objects --batch="$MARK %(objectname)" |
    grep -aF -e "$MARK" -f "$T/wanted" |
    STORE=$store awk -v mark="$MARK" '
      $1 == mark { place = mark " git object " $2 " in " ENVIRON["STORE"]; next }
      place { print place; place = "" }
      { print substr($0, 1, 2000) }'
done <"$T/stores" >>"$T/out/found"
"""


@dataclass(frozen=True, slots=True)
class _Change:
    added: set[str]
    context: set[str]

    def is_in(self, text: str) -> bool:
        """A line or two may be anywhere by chance, so those count only among their neighbours."""
        if sum(line in text for line in self.added) < 0.9 * len(self.added):
            return False
        is_telling = len(self.added) >= 5
        return is_telling or 2 * sum(line in text for line in self.context) >= len(self.context)


async def find_leaks(environment: Environment, patch: str, root: str) -> list[str]:
    """Where most of what `patch` adds under `root` can be read. Raises `InconclusiveError`."""
    changes = _changes(patch)
    if not changes:
        return []
    found = await _search(environment, changes, root)
    places, leaked, total = [], 0, 0
    for path, change in changes.items():
        # Lines that the file has already give nothing away.
        own = found.get(posixpath.join(root, path), "")
        change = _Change({line for line in change.added if line not in own}, change.context)
        total += len(change.added)
        if change.added and (holders := [place for place, text in found.items() if change.is_in(text)]):
            leaked += len(change.added)
            places.append(holders[0])
    return list(dict.fromkeys(places)) if 2 * leaked >= total else []


def _changes(patch: str) -> dict[str, _Change]:
    """By path. Moved lines are left out, and so is prose if there is code."""
    lines = defaultdict[str, defaultdict[str, set[str]]](lambda: defaultdict(set))
    for part in re.split(r"(?m)^(?=diff --git |--- .*\n\+\+\+ .*\n@@ )", patch):
        header, _, hunks = part.partition("\n@@ ")
        for path in touched_paths(header)[-1:]:
            for line in hunks.split("\n"):
                if len(text := line[1:].strip()) >= _SHORTEST_LINE:
                    lines[path][line[0]].add(text[:500])
    removed = set[str]().union(*(by_sign["-"] for by_sign in lines.values()))
    changes = {
        path: _Change(added, by_sign[" "])
        for path, by_sign in lines.items()
        if (added := by_sign["+"] - removed - by_sign[" "])
    }
    return {path: change for path, change in changes.items() if not _PROSE.search(path)} or changes


async def _search(environment: Environment, changes: dict[str, _Change], root: str) -> dict[str, str]:
    added = [line for change in changes.values() for line in change.added]
    wanted = [*added, *(line for change in changes.values() for line in change.context)]
    mark = secrets.token_hex(8)
    found = await run_script(
        environment,
        _SEARCH,
        inputs={"added": encode("\n".join(added)), "wanted": encode("\n".join(wanted))},
        variables={"MARK": mark, "TOP": "/" if environment.isolated else root},
        cause="leak_search_failed",
        timeout=1800,
    )
    parts = (part.partition("\n") for part in decode(found["found"]).split(f"{mark} ")[1:])
    return {place: text for place, _, text in parts}
