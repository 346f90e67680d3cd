"""Skills in a sandbox: folders with a `SKILL.md`, whose front matter says what each is for."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from shlex import quote

import yaml

from mimoagent.environments.base import Environment
from mimoagent.trajectory.messages import Message

USUAL_FOLDERS = (
    *("~/.claude/skills", "~/.codex/skills", "~/.agents/skills", "~/.gemini/skills", "~/.pi/agent/skills"),
    *("~/.config/opencode/skills", "~/.config/opencode/skill", "~/.opencode/skills", "~/.opencode/skill"),
)
"""Where CLIs look. Here each has a home of its own, so it would miss what an image has put there."""

_LONGEST_DESCRIPTION = 1024
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?\n)---", re.DOTALL)
_DESCRIPTION_LINE = re.compile(r"^description:(.*)", re.MULTILINE)
_FIND = """printf '\\0'
for folder in {folders}; do
  for file in "$folder"/*/SKILL.md; do
    [ -f "$file" ] && [ -r "$file" ] || continue
    printf '%s\\0' "$file"; head -c 8192 "$file" | tr -d '\\000\\r'; printf '\\0'
  done
done"""
_INTRODUCTION = (
    "These skills are installed. Each is a folder of instructions and files. "
    "Before work that one of them covers, read its SKILL.md."
)


@dataclass(frozen=True, slots=True)
class Skill:
    folder: str
    description: str

    @property
    def name(self) -> str:
        return posixpath.basename(self.folder)


async def find_skills(environment: Environment, folders: Sequence[str]) -> list[Skill]:
    """Of two with one name, the first. A folder may begin with `~/`. Raises `OSError`."""
    if not folders:
        return []
    words = (
        f'"$HOME"{quote(folder[1:])}' if folder.startswith("~/") else quote(folder) for folder in folders
    )
    result = await environment.execute(
        _FIND.format(folders=" ".join(words)), timeout=120, max_output=16 << 20
    )
    if not result.ok or result.omitted:
        raise OSError(
            f"the skills cannot be listed: {result.reason if not result.ok else 'there are too many'}"
        )
    fields = result.output.split("\0")[1:]
    skills: dict[str, Skill] = {}
    for path, text in zip(fields[::2], fields[1::2], strict=False):
        folder = posixpath.normpath(posixpath.join(environment.cwd, posixpath.dirname(path)))
        skills.setdefault(posixpath.basename(folder), Skill(folder, description_in(text)))
    return sorted(skills.values(), key=lambda skill: skill.name)


def description_in(text: str) -> str:
    if not (front := _FRONT_MATTER.match(text.removeprefix("\ufeff"))):
        return ""
    try:
        fields = yaml.load(front[1], yaml.BaseLoader)
        found = fields.get("description") if isinstance(fields, dict) else None
    except (yaml.YAMLError, RecursionError):  # Many hold a colon that YAML would want quoted.
        found = line[1] if (line := _DESCRIPTION_LINE.search(front[1])) else None
    return " ".join(found.split())[:_LONGEST_DESCRIPTION] if isinstance(found, str) else ""


def with_listing(turn: str | Message, skills: Sequence[Skill]) -> str | Message:
    """For an agent that has no way of its own to offer skills."""
    lines = [
        f"- {skill.name} ({skill.folder}/SKILL.md): {skill.description}".rstrip(": ") for skill in skills
    ]
    listing = "\n".join([_INTRODUCTION, *lines])
    if isinstance(turn, str):
        return f"{turn.rstrip()}\n\n{listing}\n"
    if isinstance(content := turn["content"], str):
        return {**turn, "content": with_listing(content, skills)}
    return {**turn, "content": [*content, {"type": "text", "text": listing}]}
