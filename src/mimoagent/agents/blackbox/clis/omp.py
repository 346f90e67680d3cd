"""`omp`"""

from typing import Literal

from pydantic import PositiveInt

from mimoagent.agents.blackbox.agent import CliAgent
from mimoagent.agents.blackbox.clis.pi import provider, thinking_level
from mimoagent.agents.blackbox.config import WindowConfig
from mimoagent.agents.blackbox.launch import PATIENCE_MS, Launch, Turn, options
from mimoagent.agents.blackbox.payloads.packages import Npm


class OmpConfig(WindowConfig):
    thinking: str | Literal[False] | None = None
    """The level of thinking, passed as `--thinking`."""
    thinking_mode: Literal["anthropic-adaptive", "budget"] = "anthropic-adaptive"
    """How thinking is requested on the `anthropic` protocol."""
    thinking_budgets: dict[str, PositiveInt] | None = None
    """Tokens of thinking for each level."""
    tools: str = "read,bash,edit,write,grep,glob,todo,task,web_search"
    """The tools that the model gets, with commas between them."""
    tool_strict: bool = False
    """Whether the CLI may declare its tools as strict."""


class Omp(CliAgent):
    honours = ()
    Config = OmpConfig
    config: OmpConfig
    package = Npm(
        name="omp",
        version="17.3.5",
        package="@oh-my-pi/pi-coding-agent",
        entry="dist/cli.js",
        # Speech, local models and icons, and a second copy of its native code for newer processors.
        unused=(
            "onnxruntime-*",
            "sherpa-onnx-*",
            "@huggingface",
            "lucide-react",
            "@oh-my-pi/*/*-modern.node",
        ),
    )

    def launch(self, turn: Turn) -> Launch:
        config = self.config
        arguments = {
            "--print": True,
            "--mode": "json",
            "--model": f"gateway/{turn.model}",
            "--approval-mode": "yolo",
            "--tools": config.tools,
            "--thinking": thinking_level(config.thinking),
            "--continue": turn.resume,
            **{f"--no-{name}": True for name in ("extensions", "skills", "rules", "title")},
        }
        efforts = ["minimal", "low", "medium", "high", "xhigh", "max"]
        mode = config.thinking_mode if turn.protocol == "anthropic" else "effort"
        gateway = provider(
            turn,
            config.context_limit,
            config.output_limit,
            more={"thinking": {"mode": mode, "efforts": efforts}},
        )
        gateway |= {"auth": "apiKey", "disableStrictTools": not config.tool_strict}
        env = {
            "PI_CODING_AGENT_DIR": f"{turn.state}/omp",
            # The CLI reads this path as relative to HOME, so it first climbs to the root.
            "PI_CONFIG_DIR": "../" * 8 + turn.state.lstrip("/"),
            "PI_STREAM_FIRST_EVENT_TIMEOUT_MS": str(PATIENCE_MS),
            "PI_STREAM_IDLE_TIMEOUT_MS": str(PATIENCE_MS),
            "BUN_RUNTIME_TRANSPILER_CACHE_PATH": f"{turn.state}/bun",
        }
        return Launch(
            options(arguments),
            env,
            {
                "omp/models.yml": {"providers": {"gateway": gateway}},
                "omp/config.yml": {
                    "disabledProviders": ["zenmux"],
                    "thinkingBudgets": config.thinking_budgets,
                },
            },
            task_on_stdin=True,
        )
