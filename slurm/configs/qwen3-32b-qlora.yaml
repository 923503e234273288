# QLoRA of a 32B model on one GPU of 32 GB or more:
#   sbatch slurm/one-gpu.sbatch slurm/configs/qwen3-32b-qlora.yaml
model:
  path: Qwen/Qwen3-32B
  quantization: nf4

data:
  train: hf://datasets/trl-lib/ultrafeedback_binarized
  max_length: 2048
  on_bad_row: skip

lora:
  rank: 16

training:
  learning_rate: 1.0e-5 # a starting point, not a tuned value
  effective_batch_size: 32
