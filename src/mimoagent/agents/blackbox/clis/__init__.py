"""One adapter for each coding CLI."""

NAMES = (
    "claude-code",
    "codex",
    "dsh",
    "grok",
    "hermes",
    "kilocode",
    "kimi-cli",
    "kimi-code",
    "mimocode",
    "mini-swe-agent",
    "omp",
    "openclaw",
    "opencode",
    "pi",
)
