import shlex
from pathlib import Path
from typing import Annotated

from typer import Exit, Option


def demo(
    output: Annotated[Path, Option("-o", "--output", metavar="DIR", help="The run directory.")] = Path(
        "outputs/demo"
    ),
) -> None:
    """Run bundled tasks with a scripted model: no key, no Docker."""
    from mimoagent import demo as bundled
    from mimoagent import run_rollouts_async
    from mimoagent.cli import console, display
    from mimoagent.testing import ScriptedModel

    console.prepare()
    tasks = bundled.write_tasks(output)
    console.say("The model in this demo is scripted: it replays fixed tool calls, and gets one task wrong.")
    console.say("The HTTP, the agent, the sandboxes and the grading are real.\n")
    with ScriptedModel(bundled.script) as model, display.shown(output) as show:
        config = {"environment": {"environment_class": "local"}, "model": model.config(model_name="scripted")}
        work = run_rollouts_async(
            config, tasks, output=output, workers=2, redo_existing=True, on_progress=show
        )
        results = console.run_until_interrupted(work)

    real = ["-c", "example_configs/local.yaml", "--dataset", str(tasks), "-o", f"{output.resolve()}-real"]
    console.say(f"Read a rollout: {output / results[0].directory / 'agent_msgs' / 'main.log'}")
    console.say("\nThe same with a real model, whose commands will run on this machine:")
    console.say("  export OPENAI_API_KEY=... OPENAI_BASE_URL=... MIMOAGENT_MODEL_NAME=...")
    console.say(f"  {console.program()} {shlex.join(real)}")
    raise Exit(int(any(result.error for result in results)))
