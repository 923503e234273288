# Tunes a small chat model on one week of a product's log. docs/product-log.md walks through it.
model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct

data:
  train: configs/data/product-log.jsonl
  columns: {prompt: question, completion: reply, label: thumb, edit: edited, a: left, b: right, winner: vote}
  where: {env: production, time: {at_most: 2026-12-13}}
  deduplicate: true
  eval_fraction: 0.25
  split_by: user

objective:
  sft_weight: 1.0

lora:
  rank: 16

training:
  effective_batch_size: 8
  epochs: 2
  learning_rate: 4.0e-4
