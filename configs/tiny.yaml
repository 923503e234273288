# A smoke run on an untrained two-layer model: no network, and about a second. Add objective.algo=orpo for ORPO.
model:
  path: configs/tiny-model

data:
  train: configs/data/short-answers.train.jsonl
  eval: configs/data/short-answers.eval.jsonl

training:
  device: cpu
  effective_batch_size: 8
  learning_rate: 3.0e-3

output:
  sample_max_tokens: 8 # An untrained model never ends an answer.
