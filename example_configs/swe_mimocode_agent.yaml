# mimocode-agent with its whole catalogue, in Docker.
# Needs OPENAI_API_KEY, OPENAI_BASE_URL (unless it is OpenAI) and MIMOAGENT_MODEL_NAME (or -m).
use_dataset_env: true

agent:
  type: mimocode-agent
  step_limit: 250
  tools:
    - tool: bash
      config:
        timeout: 120
        max_timeout: 600
    - tool: read
    - tool: write
    - tool: edit
    - tool: grep
    - tool: glob
    - tool: task
    - tool: actor
    - tool: compact
  compaction_context_window: 1000000  # set this to the model's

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
