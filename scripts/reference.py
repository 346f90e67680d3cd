"""Writes docs/reference/ from the code's docstrings and help texts."""

from pathlib import Path

from reference_pages import commands, keys, python, results, routes, rows, tools

FOLDER = Path(__file__).resolve().parents[1] / "docs/reference"


def pages() -> dict[Path, str]:
    modules = (commands, keys, python, results, routes, rows, tools)
    return {FOLDER / f"{Path(module.__file__).stem}.md": "\n".join(module.lines()) for module in modules}


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, encoding="utf-8")
