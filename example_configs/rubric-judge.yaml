# The default agent in Docker, graded by the task's tests and by a judge that reads the row's rubric.
agent:
  type: default
  step_limit: 250

environment:
  environment_class: docker
  cwd: /testbed
  reward_mode: auto  # the judge where a row has rubric.rubrics, the verifier where the task has one
  judge_agent:
    combine: product  # where there are both: the tests' reward times the judge's
    step_limit: 100
    model:
      protocol: chat
      model_name: ${MIMOAGENT_JUDGE_MODEL_NAME}
      base_url: ${OPENAI_BASE_URL:-}
      api_key: ${OPENAI_API_KEY:-}

model:
  protocol: chat
  model_name: ${MIMOAGENT_MODEL_NAME}
  base_url: ${OPENAI_BASE_URL:-}
  api_key: ${OPENAI_API_KEY:-}
