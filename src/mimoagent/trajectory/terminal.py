"""What a terminal shows of a program's output, with no limit to its width or height.

wcwidth tells escape sequences from text, and rich reads their colours and links. Neither has a cursor that
erases or goes up, as progress bars need, so that is kept here. Time and memory are linear in the output.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from itertools import groupby

import msgspec
from rich.ansi import AnsiDecoder
from rich.color import Color
from rich.style import Style
from wcwidth import iter_sequences, strip_sequences

_REWRITES = re.compile(r"\x1b\[(?!K)[0-9]*+[A-GJK]")
"""Commands that move the cursor, or erase to its left."""
_COMMAND = re.compile(r"\x1b\[([0-9]{0,4})([A-GJK])")
_STYLE = re.compile(r"\x1b\[[0-9;:]{0,100}m|\x1b\]8;.{0,2000}", re.S)
_TEXT_OR_MOVE = re.compile(r"[^\r\n\b]+|.", re.S)
_MOST_PADDING = 160
"""A jump past the end of a line stops at this column, or a few bytes could ask for any number of spaces."""
_ATTRIBUTES = ("bold", "dim", "italic", "underline", "strike", "reverse")


class Piece(msgspec.Struct, omit_defaults=True):
    """Text in one style. A colour is 0 to 15 for those that a theme chooses, and otherwise `#rrggbb`."""

    text: str
    color: int | str | None = None
    background: int | str | None = None
    attributes: list[str] = []
    """Any of bold, dim, italic, underline, strike and reverse."""
    link: str | None = None
    """As the program gave it, so it may have any scheme."""


def plain(output: str) -> str:
    """The text alone."""
    output = output.replace("\r\n", "\n")
    if not ("\r" in output or "\b" in output or _REWRITES.search(output)):
        return _visible(strip_sequences(output))
    return "\n".join("".join(line.characters) for line in _Screen(output, lambda style, _: style).lines)


def pieces(output: str) -> list[Piece]:
    """The text with its styles. Joined, their texts are `plain(output)`."""
    if "\x1b" not in output:
        return [Piece(text)] if (text := plain(output)) else []
    characters: list[str] = []
    styles: list[Style] = []
    for line in _Screen(output.replace("\r\n", "\n"), _restyled).lines:
        characters += [*line.characters, "\n"]
        styles += [*line.styles, line.styles[-1] if line.styles else Style.null()]
    found, start = [], 0
    for style, run in groupby(styles[:-1]):
        end = start + len(list(run))
        found.append(_piece("".join(characters[start:end]), style))
        start = end
    return found


class _Line(msgspec.Struct):
    characters: list[str] = []
    styles: list[Style] = []

    def put(self, column: int, text: str, style: Style) -> None:
        self.characters[column : column + len(text)] = text
        self.styles[column : column + len(text)] = [style] * len(text)

    def cut(self, column: int) -> None:
        del self.characters[column:], self.styles[column:]


class _Screen:
    def __init__(self, output: str, restyled: Callable[[Style, str], Style]) -> None:
        self.lines = [_Line()]
        self._row = self._column = 0
        self._style = Style.null()
        for part, is_sequence in iter_sequences(output):
            if not is_sequence:
                for text in _TEXT_OR_MOVE.findall(part):
                    self._type(text)
            elif command := _COMMAND.fullmatch(part):
                self._obey(command[2], int(command[1] or 0))
            elif _STYLE.fullmatch(part):
                self._style = restyled(self._style, part)
            else:
                self._write(strip_sequences(part))

    def _type(self, text: str) -> None:
        if text == "\n":
            self._row, self._column = self._row + 1, 0
            if self._row == len(self.lines):
                self.lines.append(_Line())
        elif text == "\r":
            self._column = 0
        elif text == "\b":
            self._column = max(0, self._column - 1)
        else:
            self._write(text)

    def _write(self, text: str) -> None:
        if text := _visible(text):
            line = self.lines[self._row]
            end = len(line.characters)
            column = min(self._column, max(end, _MOST_PADDING))
            line.put(end, " " * (column - end), Style.null())
            line.put(column, text, self._style)
            self._column = column + len(text)

    def _obey(self, command: str, number: int) -> None:
        line, count = self.lines[self._row], max(1, number)
        if command in "AF":
            self._row = max(0, self._row - count)
        elif command in "BE":
            self._row = min(len(self.lines) - 1, self._row + count)
        elif command in "CD":
            self._column = max(0, self._column + (count if command == "C" else -count))
        elif command == "G":
            self._column = count - 1
        elif number == 0:
            line.cut(self._column)
            if command == "J":
                del self.lines[self._row + 1 :]
        elif command == "K":  # Clearing the whole screen is left out, since scrolling up would undo it.
            if number == 2 or self._column + 1 >= len(line.characters):
                line.cut(0)
            else:
                line.put(0, " " * min(self._column + 1, _MOST_PADDING), Style.null())
        if command in "EF":
            self._column = 0


def _visible(text: str) -> str:
    return text.replace("\x1b", "").replace("\a", "")


@lru_cache(maxsize=1024)
def _restyled(style: Style, sequence: str) -> Style:
    # Rich knows only one of the two ways to end a link, and one of the two ways to write a colour.
    if sequence.startswith("\x1b]"):
        sequence = sequence.replace("\a", "\x1b\\")
    elif "8:" in sequence:
        sequence = sequence.replace("::", ":").replace(":", ";")
    decoder = AnsiDecoder()
    decoder.style = style
    decoder.decode_line(sequence)
    return decoder.style


def _piece(text: str, style: Style) -> Piece:
    attributes = [name for name in _ATTRIBUTES if getattr(style, name)]
    return Piece(text, _color(style.color), _color(style.bgcolor), attributes, style.link)


def _color(color: Color | None) -> int | str | None:
    if color is None or color.is_default:
        return None
    return color.number if color.number is not None and color.number < 16 else color.get_truecolor().hex
