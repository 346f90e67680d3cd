"""The commands and their flags, from their help texts."""

from collections.abc import Iterator, Mapping
from typing import Any

import typer

from mimoagent.cli import app
from reference_pages.markdown import choices_of, code_list, opening, paragraphs, table


def flag_row(flag: Any) -> tuple[str, str, str]:
    is_option = flag.param_type_name == "option"
    names = [*flag.opts, *flag.secondary_opts] if is_option else [flag.metavar or flag.name.upper()]
    if is_option and flag.metavar:
        names[-1] += f" {flag.metavar}"
    is_unset = flag.default in (None, "", ()) or isinstance(flag.default, bool)
    default = "required" if flag.required else "" if is_unset else f"`{flag.default}`"
    meaning = (flag.help or "") + choices_of(flag.type_descriptor.annotation)
    return code_list(names), default, meaning.strip()


def lines() -> Iterator[str]:
    commands: Mapping[str, Any] = typer.main.get_command(app).commands
    yield from opening("Commands", "`mimoagent -c ...` is short for `mimoagent run -c ...`.")
    of_run = [flag_row(flag) for flag in commands["run"].params]
    for name, command in commands.items():
        yield from (f"## `mimoagent {name}`", "")
        yield from paragraphs(command.help)
        rows = {flag.opts[-1]: flag_row(flag) for flag in command.params if not flag.hidden}
        shared = [flag for flag, row in rows.items() if row in of_run and name != "run"]
        yield from table(("Flag", "Default", "Meaning"), (rows[flag] for flag in rows if flag not in shared))
        if shared:
            yield from (f"As for [`run`](#mimoagent-run): {code_list(shared)}.", "")
