# The default agent on software tasks, each in a Kubernetes pod of the task's own image.
# The cluster is kubectl's current one, and the namespace is $K8S_NAMESPACE or `default`: see docs/kubernetes.md.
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
  environment_class: kubernetes
  cwd: /testbed  # a task's own working directory comes first
  cpu_request: "0.5"
  cpu_limit: "4"
  memory_request: 1Gi
  memory_limit: 8Gi
  disk_limit: 20Gi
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
