# Teaches a small chat model to answer briefly. Run it from the repository's root:
#   scripts/prefopt train configs/quickstart.yaml

model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct # A hub id or a folder.

data:
  # Rows with a prompt, a chosen and a rejected answer: JSONL, CSV, Parquet, a folder or hf://datasets/org/name.
  train: configs/data/short-sentences.train.jsonl
  # Held-out rows, which show whether it worked. With none of your own, use eval_fraction: 0.05 instead.
  eval: configs/data/short-sentences.eval.jsonl

objective:
  algo: dpo # Or orpo, simpo, sft and others.
  sft_weight: 1.0 # Also learns to write the chosen answers. With DPO alone, many answers stay long.

lora:
  rank: 0 # 0 trains every weight. 16 trains an adapter in a fraction of the memory, at about twenty times the rate.

training:
  effective_batch_size: 8 # Pairs in a step. They are cut into pieces that fit the memory.
  epochs: 2
  learning_rate: 2.0e-5

output:
  sample_prompts: # Answered before and after training. None of them is in the data.
    - What is the capital of Japan?
    - Who wrote Oliver Twist?
    - What is 7 plus 5?
    - What is a baby cat called?
  sample_max_tokens: 40
