# DPO of every weight of OLMo-2-1B, on a sample of its own preference mixture. The weights, gradients and
# optimizer state take 27 GB on a GPU; with lora.rank=16 they take 3.2 GB.
model:
  path: allenai/OLMo-2-0425-1B-Instruct

data:
  train: {path: "hf://datasets/allenai/olmo-2-0425-1b-preference-mix", rows: 50000}
  eval_fraction: 0.01
  max_length: 2048
  on_bad_row: skip

objective:
  algo: dpo # Its makers used dpo_norm, at a learning rate of 2.5e-6.

training:
  effective_batch_size: 128
  learning_rate: 1.0e-6
  warmup_ratio: 0.1
