# Private DPO of TinyLlama-1.1B on one GPU, at ε = 8 for each row. slurm/dp.sweep runs it with the other two.
model:
  path: TinyLlama/TinyLlama-1.1B-Chat-v1.0

data:
  train: hf://datasets/trl-lib/ultrafeedback_binarized # a public stand-in for your private rows
  max_length: 1024
  on_bad_row: skip

lora:
  rank: 32
  rslora: true
  targets: [q_proj, k_proj, v_proj, o_proj]

training:
  learning_rate: 5.0e-5 # a starting point, not a tuned value
  batch_size: 4
  gradient_accumulation_steps: 16
  effective_batch_size: 64

privacy:
  dp_enabled: true
  epsilon: 8
