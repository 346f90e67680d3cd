"""A program's output as the page draws it: the text that a terminal would show, and CSS for its colours."""

from typing import Any

from mimoagent.trajectory.terminal import Piece, pieces

Screen = dict[str, Any]
"""`text`, and if any of it has a style, `spans`: each piece of the text with its style."""

_CSS = {
    "bold": {"font-weight": "700"},
    "dim": {"opacity": "0.7"},
    "italic": {"font-style": "italic"},
    "underline": {"text-decoration": "underline"},
    "strike": {"text-decoration": "line-through"},
}


def screen(output: str) -> Screen:
    """A link keeps only its text, since its address is whatever a model or a task chose."""
    spans = [(piece.text, _style(piece)) for piece in pieces(output)]
    text = "".join(piece for piece, _ in spans)
    return {"text": text, "spans": spans} if any(style for _, style in spans) else {"text": text}


def _style(piece: Piece) -> dict[str, str] | None:
    color, background = _color(piece.color), _color(piece.background)
    if "reverse" in piece.attributes:
        color, background = background or "var(--sunken)", color or "var(--text)"
    style = {name: value for name, value in [("color", color), ("background", background)] if value}
    for attribute in piece.attributes:
        style |= _CSS.get(attribute, {})
    return style or None


def _color(color: int | str | None) -> str | None:
    return f"var(--ansi{color})" if isinstance(color, int) else color
