# The default agent on software tasks, each in a CubeSandbox microVM. All start from one template.
# Needs the `cube` extra, CUBE_API_URL, CUBE_SANDBOX_DOMAIN and CUBE_TEMPLATE_ID. See docs/modal-and-cube.md.
# Needs OPENAI_API_KEY, OPENAI_BASE_URL (unless it is OpenAI) and MIMOAGENT_MODEL_NAME (or -m).
use_dataset_env: true

agent:
  type: default
  step_limit: 250
  tools:
    - tool: bash
      config:
        timeout: 120
        max_timeout: 600
    - tool: read
    - tool: write
    - tool: edit

environment:
  environment_class: cube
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
