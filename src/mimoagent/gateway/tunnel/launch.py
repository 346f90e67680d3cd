"""How the relay is started in a sandbox."""

import json
import posixpath
import re
from collections.abc import Mapping, Sequence
from importlib import resources

_SOURCES = {name: resources.files(__package__).joinpath(f"relay.{name}").read_text() for name in ("py", "js")}
_RUNTIME = re.compile(r"(?P<py>python|pypy)[\d.]*|(?P<js>node|nodejs|bun)")
# The script comes on stdin: it needs no writable directory, and `pkill -f` finds few words to match.
_LOADERS = {
    "py": ["-I", "-S", "-c", "exec(open(0,'rb',closefd=False).read(SIZE))"],
    "js": [
        "-e",
        "{const b=Buffer.alloc(SIZE);for(let n=0;n<SIZE;)n+=require('fs').readSync(0,b,n,SIZE-n)||SIZE;"
        "Function('require',b+'')(require)}",
    ],
}


def language_of(runtime: Sequence[str]) -> str:
    for word in reversed(runtime):
        if match := _RUNTIME.fullmatch(posixpath.basename(word)):
            return str(match.lastgroup)
    raise ValueError(f"the relay needs node, bun or python, and {list(runtime)} names none of them")


def command(runtime: Sequence[str], settings: Mapping[str, int | str]) -> tuple[list[str], bytes]:
    """The argv, and the first bytes of its stdin."""
    language = language_of(runtime)
    script = f"{_SOURCES[language]}\nmain({json.dumps(settings)})\n".encode()
    return [*runtime, *(word.replace("SIZE", str(len(script))) for word in _LOADERS[language])], script
