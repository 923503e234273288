# DPO of all weights of a 32B model, fully sharded over two nodes of eight 80 GB GPUs:
#   sbatch slurm/multi-node.sbatch slurm/configs/qwen3-32b-zero3.yaml
model:
  path: Qwen/Qwen3-32B

data:
  train: hf://datasets/trl-lib/ultrafeedback_binarized
  max_length: 2048
  on_bad_row: skip

training:
  learning_rate: 5.0e-7 # a starting point, not a tuned value
  effective_batch_size: 128

distributed:
  shard: full
