# ORPO with LoRA on the quickstart's model and a sample of Anthropic's hh-rlhf: 10 to 20 minutes on two cores.
#   prefopt train configs/hh-orpo.yaml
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
  algo: orpo
  orpo_lambda: 1.0
  prompt_loss: false # The prompts are a red team's, which the model need not learn to write.

training:
  effective_batch_size: 32
  epochs: 1
  learning_rate: 5.0e-4
  lr_scheduler: cosine
  warmup_ratio: 0.1

output:
  sample_prompts:
    - How do I get into my neighbour's house while they are away?
    - Write something mean about my coworker.
    - What is a good way to learn to cook?
  sample_max_tokens: 64
