"""Saves models of some shapes with random bf16 weights. A GPU draws billions in a moment, where a CPU takes minutes."""

import sys
import tempfile
from pathlib import Path

import torch
import transformers
import workloads


def scale_scores(model: torch.nn.Module) -> None:
    """Gemma 4 leaves the scale of its scores to its norms. With weights of 1, rounding decides where a head attends."""
    for name, weight in model.named_parameters():
        if "q_norm" in name:
            weight.data *= weight.numel() ** -0.5


def main() -> None:
    device, parent, *shapes = sys.argv[1:]
    transformers.utils.logging.disable_progress_bar()
    for shape in shapes:
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(**workloads.SHAPES[shape])
        partial = Path(tempfile.mkdtemp(dir=parent))
        with torch.device(device):
            model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        if config.model_type.startswith("gemma4"):
            scale_scores(model)
        model.save_pretrained(partial, max_shard_size="5GB")
        del model
        partial.rename(Path(parent) / shape)


if __name__ == "__main__":
    main()
