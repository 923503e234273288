# DPO with differential privacy, on the quickstart's model and the first rows of Anthropic's hh-rlhf.
#   prefopt train configs/hh-private.yaml
# The data holds offensive text. docs/results.md has what to expect.
model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct

lora:
  rank: 8

data:
  train: {path: "hf://datasets/Anthropic/hh-rlhf/harmless-base", split: train}
  eval: {path: "hf://datasets/Anthropic/hh-rlhf/harmless-base", split: test, rows: 249} # These rows count as public.
  max_rows: 1828
  max_length: 256
  max_prompt_length: 96

objective:
  algo: dpo

training:
  effective_batch_size: 128 # A step's noise does not grow with its rows, so large steps suit privacy.
  max_steps: 22
  learning_rate: 5.0e-3 # Noise dominates AdamW's second moment, which shrinks the useful part of each update.

privacy:
  dp_enabled: true
  epsilon: 8
