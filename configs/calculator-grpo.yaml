# Teaches a small model to call a tool for products that it cannot work out by itself. Only the final number is rewarded.
# Run it from the repository's root, after `pip install mcp`. docs/results.md has what to expect.
#   scripts/prefopt train configs/calculator-grpo.yaml
model:
  path: ibm-granite/granite-4.0-350m

lora:
  rank: 16

data:
  train: configs/data/products.train.jsonl
  eval: configs/data/products.eval.jsonl

objective:
  algo: grpo

online:
  judge: {check: number, column: answer}
  tools: {command: [python3, configs/calculator.py]}
  max_turns: 2
  max_tokens: 96
  eval_samples: 2

training:
  effective_batch_size: 4
  max_steps: 20
  learning_rate: 2.0e-4
