# Distils SmolLM2-360M-Instruct into the 135M, on the student's own answers to prompts that ask for JSON.
# Run it from the repository's root. docs/results.md has what to expect.
#   scripts/prefopt train configs/json-distill.yaml
model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct
  teacher: HuggingFaceTB/SmolLM2-360M-Instruct

data:
  train: configs/data/json-fields.train.jsonl # Prompts alone, so the student samples its own answers.
  eval: configs/data/json-fields.eval.jsonl

objective:
  algo: distill

online:
  max_tokens: 48

training:
  effective_batch_size: 8
  epochs: 4
  learning_rate: 5.0e-5
