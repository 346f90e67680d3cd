"""Fills in a Compose file's variables. Compose itself would take them from the runner's environment."""

import io
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mimoagent.config.text import read_text

MAX_LENGTH = 4 << 20
ADVICE = "a task sees only the host's variables that environment.task_env_allowlist lists"
_TOKEN = re.compile(r"\$\$|\$([A-Za-z_]\w*)|\$\{(?:([A-Za-z_]\w*)(\}|:?[-+?]))?|\}", re.ASCII)


@dataclass
class Variables:
    values: Mapping[str, str]
    blank: set[str] = field(default_factory=set)
    """The names that were asked for with no default, and are not set."""
    _length: int = 0

    def fill(self, data: Any) -> Any:
        """In all values, but not in keys. Raises `ValueError`."""
        if isinstance(data, dict):
            return {key: self.fill(value) for key, value in data.items()}
        if isinstance(data, list):
            return [self.fill(item) for item in data]
        return self._expand(data, 0, nested=False, used=True)[0] if isinstance(data, str) else data

    def read_file(self, path: Path) -> dict[str, str]:
        """A `.env` file or an `env_file`, in which a line may use those before it."""
        from dotenv.parser import parse_stream

        found: dict[str, str] = {}
        outer = self.values
        self.values = seen = dict(outer)
        for line in parse_stream(io.StringIO(read_text(path, max_length=1 << 20))):
            if line.error:
                raise ValueError(f"line {line.original.line} of {path.name} is not NAME=value")
            if line.key and line.value is not None:
                is_literal = line.original.string.partition("=")[2].lstrip().startswith("'")
                found[line.key] = line.value if is_literal else self.fill(line.value)
                seen[line.key] = outer.get(line.key, found[line.key])
            elif line.key and line.key in outer:
                found[line.key] = outer[line.key]
        self.values = outer
        return found

    def _expand(self, text: str, at: int, *, nested: bool, used: bool) -> tuple[str, int]:
        """Reads to the end, or if `nested` to the closing brace. A default that is not `used` cannot fail."""
        parts = []
        while token := _TOKEN.search(text, at):
            parts.append(text[at : token.start()])
            at, name, operator = token.end(), token[1] or token[2], token[3] or "}"
            if token[0] == "}" and nested:
                return "".join(parts), at
            if token[0] == "${":
                break
            if not name:
                parts.append(token[0][0])
                continue
            value = self.values.get(name)
            if operator != "}":
                is_set = bool(value) if operator[0] == ":" else value is not None
                takes_word = is_set == (operator[-1] == "+")
                word, at = self._expand(text, at, nested=True, used=used and takes_word)
                if used and takes_word and operator[-1] == "?":
                    raise ValueError(f"the variable {name} is required ({word}); {ADVICE}")
                value = word if takes_word else value
            elif used and value is None:
                self.blank.add(name)
            parts.append(value or "")
            self._length += len(value or "")
            if self._length > MAX_LENGTH:
                raise ValueError(f"its variables add more than the limit of {MAX_LENGTH:,} characters")
        if nested or token:
            raise ValueError(
                f"{text[:80]!r} has a `${{` that is not well-formed; write `$$` for a dollar sign"
            )
        return "".join([*parts, text[at:]]), len(text)
