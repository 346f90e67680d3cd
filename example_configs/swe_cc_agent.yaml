# cc-agent with its whole catalogue, in Docker.
# Needs OPENAI_API_KEY, OPENAI_BASE_URL (unless it is OpenAI) and MIMOAGENT_MODEL_NAME (or -m).
use_dataset_env: true

agent:
  type: cc-agent
  step_limit: 250
  tools:
    - tool: Bash
      config:
        timeout: 120
        max_timeout: 600
    - tool: Read
    - tool: Write
    - tool: Edit
    - tool: Grep
    - tool: Glob
    - tool: Agent
    - tool: Compact
  compaction_context_window: 100000  # set this to the model's

environment:
  environment_class: docker
  cwd: /testbed  # a task's own working directory comes first
  env:
    PAGER: cat
    GIT_PAGER: cat
    PIP_PROGRESS_BAR: "off"
    TQDM_DISABLE: "1"

model:
  protocol: chat
  model_name: ${MIMOAGENT_MODEL_NAME}
  base_url: ${OPENAI_BASE_URL:-}
  api_key: ${OPENAI_API_KEY:-}
