# codex-agent in code mode, in Docker. Install the `codex` extra, or set ptc to false.
# Needs OPENAI_API_KEY, OPENAI_BASE_URL (unless it is OpenAI) and MIMOAGENT_MODEL_NAME (or -m).
use_dataset_env: true

agent:
  type: codex-agent
  ptc: true
  step_limit: 250
  tools:
    - tool: exec_command
      config:
        timeout: 120
        max_timeout: 600
    - tool: apply_patch
    - tool: view_image
    - tool: update_plan
  compaction_enabled: true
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
  protocol: responses
  model_name: ${MIMOAGENT_MODEL_NAME}
  base_url: ${OPENAI_BASE_URL:-}
  api_key: ${OPENAI_API_KEY:-}
