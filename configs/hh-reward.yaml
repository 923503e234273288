# A reward model from the quickstart's model and a sample of Anthropic's hh-rlhf.
#   prefopt train configs/hh-reward.yaml
# The data holds offensive text. docs/results.md has what to expect.
model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct

lora:
  rank: 16
  alpha: 32

data:
  train: {path: "hf://datasets/Anthropic/hh-rlhf/harmless-base", split: train, rows: 1828}
  eval: {path: "hf://datasets/Anthropic/hh-rlhf/harmless-base", split: test, rows: 249}

objective:
  algo: reward
  center_rewards: 0.01

training:
  effective_batch_size: 16
  epochs: 1
  learning_rate: 5.0e-4
  lr_scheduler: cosine
  warmup_ratio: 0.1
