# Teaches a small chat model to answer in JSON, from its own samples and a program that checks them.
# Run it from the repository's root. docs/results.md has what to expect.
#   scripts/prefopt train configs/json-rounds.yaml
model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct

data:
  train: configs/data/json-fields.train.jsonl # Prompts, with no answers. The judge also gets their column `expected`.

online:
  judge: {command: [python3, configs/json_judge.py]}
  samples: 4
  rounds: 3
  max_tokens: 48

objective:
  algo: dpo # With sft, each round learns only the best answer to each prompt.
  sft_weight: 1.0

training:
  effective_batch_size: 8
  learning_rate: 2.0e-5
