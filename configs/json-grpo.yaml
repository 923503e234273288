# Teaches a small chat model to answer in JSON by GRPO, with built-in checkers as the reward.
# Run it from the repository's root. docs/results.md has what to expect.
#   scripts/prefopt train configs/json-grpo.yaml
model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct

data:
  train: configs/data/json-fields.train.jsonl
  eval: configs/data/json-fields.eval.jsonl

objective:
  algo: grpo

online:
  judge:
    - {check: json, column: expected, name: right} # The answer is the row's object. This decides the pass rate.
    - {check: json, weight: 0.3, name: valid} # It is any JSON.
    - {check: regex, pattern: '^\s*\{', weight: 0.1, name: opens} # It starts like an object.
  max_tokens: 48
  eval_samples: 4

training:
  effective_batch_size: 8
  epochs: 4
  learning_rate: 1.0e-5
