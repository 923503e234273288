"""Saves models of some shapes with random bf16 weights. A GPU draws billions in a moment, where a CPU takes minutes."""

import sys
import tempfile
from pathlib import Path

import torch
import transformers
import workloads


def main() -> None:
    device, parent, *shapes = sys.argv[1:]
    transformers.utils.logging.disable_progress_bar()
    for shape in shapes:
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(**workloads.SHAPES[shape])
        partial = Path(tempfile.mkdtemp(dir=parent))
        with torch.device(device):
            model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        model.save_pretrained(partial, max_shard_size="5GB")
        del model
        partial.rename(Path(parent) / shape)


if __name__ == "__main__":
    main()
