# The default agent in a temporary directory of this machine, with your own permissions.
# That is no sandbox: use it only with tasks and models that you trust.
agent:
  type: default
  step_limit: 50

environment:
  environment_class: local

model:
  protocol: chat
  model_name: ${MIMOAGENT_MODEL_NAME}
  base_url: ${OPENAI_BASE_URL:-}
  api_key: ${OPENAI_API_KEY:-}
