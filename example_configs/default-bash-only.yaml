# An agent whose only tool is the shell, in Docker.
# Needs OPENAI_API_KEY, OPENAI_BASE_URL (unless it is OpenAI) and MIMOAGENT_MODEL_NAME (or -m).
use_dataset_env: true

agent:
  type: bashonly-agent
  step_limit: 500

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
