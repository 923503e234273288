# Teaches a small chat model to answer briefly. Run it from the repository's root:
#   scripts/prefopt train configs/quickstart.yaml

model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct # A hub id or a folder.

data:
  # Rows with a prompt, a chosen and a rejected answer: JSONL, CSV, Parquet, a folder or hf://datasets/org/name.
  train: configs/data/short-answers.train.jsonl
  # Held-out rows, which show whether it worked. With none of your own, use eval_fraction: 0.05 instead.
  eval: configs/data/short-answers.eval.jsonl

objective:
  algo: dpo # Or orpo, simpo, sft and others.

lora:
  rank: 0 # 0 trains every weight. 16 trains an adapter in a fraction of the memory, at about ten times the rate.

training:
  effective_batch_size: 8 # Pairs in a step. They are cut into pieces that fit the memory.
  epochs: 2
  learning_rate: 1.0e-5

output:
  dtype: fp32 # The source is bf16, which would round much of so short a run away.
  sample_prompts: ["Why is the sky blue?"] # Answered before and after training.
  sample_max_tokens: 64
