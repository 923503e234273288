"""Saves a model of a shape with random bf16 weights. A GPU draws billions in a moment, where a CPU takes minutes."""

import sys

import torch
import transformers
import workloads


def main() -> None:
    shape, device, folder = sys.argv[1:]
    transformers.utils.logging.disable_progress_bar()
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**workloads.SHAPES[shape])
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder, max_shard_size="5GB")


if __name__ == "__main__":
    main()
