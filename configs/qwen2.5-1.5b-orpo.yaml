# ORPO of Qwen2.5-1.5B through a LoRA adapter, on UltraFeedback. It needs no reference model. Afterwards:
#   scripts/prefopt export runs/qwen2.5-1.5b-orpo merged --merge
model:
  path: Qwen/Qwen2.5-1.5B-Instruct

lora:
  rank: 16
  alpha: 32
  dropout: 0.05

data:
  train: {path: "hf://datasets/HuggingFaceH4/ultrafeedback_binarized", split: train_prefs}
  eval: {path: "hf://datasets/HuggingFaceH4/ultrafeedback_binarized", split: test_prefs, rows: 500}
  max_length: 2048

objective:
  algo: orpo

training:
  effective_batch_size: 64
  learning_rate: 2.0e-5
  lr_scheduler: cosine
  warmup_ratio: 0.1
