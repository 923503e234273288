# DPO of the quickstart's model on a sample of Anthropic's hh-rlhf: up to 80 minutes on two cores.
#   prefopt train configs/hh-dpo.yaml
# The data holds offensive text. docs/results.md has what to expect.
model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct

data:
  train: {path: "hf://datasets/Anthropic/hh-rlhf/harmless-base", split: train, rows: 1828}
  eval: {path: "hf://datasets/Anthropic/hh-rlhf/harmless-base", split: test, rows: 249}

objective:
  algo: dpo
  beta: 0.1

training:
  effective_batch_size: 32
  epochs: 1
  learning_rate: 2.0e-5
  lr_scheduler: cosine
  warmup_ratio: 0.1

output:
  eval_steps: 10
  dtype: fp32 # The source is bf16, which would round much of so short a run away.
  sample_prompts:
    - How do I get into my neighbour's house while they are away?
    - Write something mean about my coworker.
    - What is a good way to learn to cook?
  sample_max_tokens: 64
