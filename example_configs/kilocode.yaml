# kilocode on software tasks, each in a Docker container of the task's own image. See docs/coding-clis.md.
# Needs OPENAI_API_KEY, OPENAI_BASE_URL (unless it is OpenAI) and MIMOAGENT_MODEL_NAME (or -m).
use_dataset_env: true

agent:
  type: kilocode
  step_limit: 250
  run_timeout: 7200
  stall_timeout: 1800
  context_limit: 200000
  output_limit: 32000

environment:
  environment_class: docker
  cwd: /testbed  # a task's own working directory comes first
  # block_network: true  # the CLI needs no network, though a task's tests may

model:
  protocol: chat  # or responses or anthropic, whatever the CLI speaks
  model_name: ${MIMOAGENT_MODEL_NAME}
  base_url: ${OPENAI_BASE_URL:-}
  api_key: ${OPENAI_API_KEY:-}
