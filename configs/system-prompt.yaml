# Bakes a long system prompt into an adapter, so that the model follows it without being given it.
# Run it from the repository's root. docs/results.md has what to expect.
#   scripts/prefopt train configs/system-prompt.yaml
model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct
  teacher: self # The frozen base under the adapter, so it takes no memory.
  teacher_system: configs/data/librarian.system.txt

data:
  train: configs/data/short-sentences.train.jsonl
  eval: configs/data/short-sentences.eval.jsonl

objective:
  algo: distill
  on_policy: true # Only the rows' prompts are used.

online:
  max_tokens: 32

lora:
  rank: 16

training:
  effective_batch_size: 8
  epochs: 3
  learning_rate: 4.0e-4

output:
  sample_prompts: ["Who wrote Oliver Twist?", "What planet do we live on?"]
  sample_max_tokens: 40
