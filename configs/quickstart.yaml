# Teaches a small chat model to answer briefly. Run it from the repository's root:
#   scripts/prefopt train configs/quickstart.yaml
model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct

data:
  train: configs/data/short-answers.train.jsonl
  eval: configs/data/short-answers.eval.jsonl

objective:
  algo: dpo

training:
  effective_batch_size: 8
  epochs: 2
  learning_rate: 1.0e-5

output:
  dtype: fp32 # The source is bf16, which would round much of so short a run away.
