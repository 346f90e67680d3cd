"""The command line. A command imports the library only when it runs, so that `--help` is quick."""

import sys
from gc import freeze, set_threshold

import typer

from mimoagent.cli import (
    demo,
    doctor,
    export,
    gc,
    payload,
    project,
    regrade,
    run,
    search,
    serve,
    shell,
    stats,
    validate,
    view,
)
from mimoagent.errors import InputError, MimoagentError
from mimoagent.version import __version__

_OWN_FLAGS = ("-h", "--help", "--install-completion", "--show-completion")
_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # At Python's 700, collecting takes a tenth of the start.
_COMMANDS = (
    run.run,
    demo.demo,
    project.init,
    regrade.regrade,
    validate.validate,
    stats.stats,
    search.search,
    view.view,
    shell.shell,
    export.export,
    project.schema,
    serve.serve,
    doctor.doctor,
    gc.gc,
    payload.payload,
)


def _app_for(name: str | None = None) -> typer.Typer:
    """With a `name`, the other commands are only listed, since preparing all their flags takes time."""
    app = typer.Typer(
        help="Run agent rollouts, record them, and grade the result.\n\n"
        "`mimoagent -c CONFIG ...` is short for `mimoagent run -c CONFIG ...`. New here? "
        "Try `mimoagent demo`, or `mimoagent init DIR`.",
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,  # they can show variables, and so keys
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for command in _COMMANDS:
        is_wanted = name in (None, command.__name__)
        app.command(command.__name__, help=command.__doc__)(command if is_wanted else lambda: None)
    return app


app = _app_for()


def main(**run_defaults: object) -> None:
    set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    freeze()  # The collections at exit then leave out the modules that are loaded so far.
    arguments = sys.argv[1:]
    if arguments == ["--version"]:
        print(f"mimoagent {__version__}")
        return
    if run_defaults or (arguments and arguments[0].startswith("-") and arguments[0] not in _OWN_FLAGS):
        arguments = ["run", *arguments]
    additions = app.registered_commands[len(_COMMANDS) :], app.registered_groups, app.registered_callback
    chosen = app if any(additions) else _app_for(*arguments[:1])
    try:
        chosen(arguments, prog_name="mimoagent", default_map={"run": run_defaults})
    except MimoagentError as error:
        from mimoagent.cli.console import complain

        complain(f"error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
