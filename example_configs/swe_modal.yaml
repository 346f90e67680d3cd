# The default agent on software tasks, each in a Modal Sandbox of the task's own image.
# Needs the `modal` extra and a token (`modal token new`). See docs/modal-and-cube.md.
# Needs OPENAI_API_KEY, OPENAI_BASE_URL (unless it is OpenAI) and MIMOAGENT_MODEL_NAME (or -m).
use_dataset_env: true

agent:
  type: default
  step_limit: 250
  time_limit: 7200
  tools:
    - tool: bash
      config:
        timeout: 120
        max_timeout: 600
    - tool: read
    - tool: write
    - tool: edit

environment:
  environment_class: modal
  cpu: [0.5, 4]  # request and limit; a task's own resources come first
  memory: [2048, 8192]  # MiB
  sandbox_timeout: 14400  # for set-up, the agent's time_limit and grading together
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
