# yaml-language-server: $schema=config.schema.json
agent:
  type: default
  step_limit: 20

environment:
  # A temporary directory of this machine, with your own permissions. That is no sandbox.
  # Before you use a real model, replace this line with the two below it.
  environment_class: local
  # environment_class: docker
  # image: python:3.12

model:
  # A stand-in that needs no key. For a real model, replace these two lines with the two below them,
  # and set OPENAI_API_KEY and OPENAI_BASE_URL.
  protocol: stand_in.StandIn
  model_name: stand-in
  # protocol: chat
  # model_name: the-name-of-your-model

# The reward is the weighted sum of these. `task` runs the row's test_command, and decides a pass.
rewards:
  - task
  - function: rewards.small_patch
    weight: 0.1
    config:
      lines: 4
