"""Models as bitsandbytes and transformers quantise them."""

import json
import shutil
from pathlib import Path
from typing import Any

import bitsandbytes.functional as bnb
import torch
from safetensors.torch import load_file, save_file

Tensors = dict[str, torch.Tensor]


def in_four_bits(name: str, values: torch.Tensor, **options: Any) -> tuple[Tensors, torch.Tensor]:
    """The tensors that transformers saves for a weight, and its decoded values."""
    # The CPU's own kernel for the scales' codes rounds through a table. This is the definition that a GPU follows.
    nests = options.pop("nests", False)
    codes, state = bnb.quantize_4bit(values.float(), **options)
    if nests:
        offset, book = state.absmax.mean(), bnb.create_dynamic_map()
        blocks = (state.absmax - offset).split(256)
        largest = torch.stack([block.abs().max() for block in blocks])
        scaled = torch.cat([block * (1 / top.clamp(min=1e-38)) for block, top in zip(blocks, largest, strict=True)])
        state.absmax = torch.bucketize(scaled, (book[:-1] + book[1:]) / 2).to(torch.uint8)
        state.state2 = bnb.QuantState(absmax=largest, code=book, blocksize=256, dtype=torch.float32)
        state.offset, state.nested = offset, True
    stored = {name: codes} | {f"{name}.{key}": value for key, value in state.as_dict(packed=True).items()}
    # The CPU's AVX-512 kernel decodes wrongly where a block spans two rows, so the values are decoded as one row.
    state.shape = torch.Size([1, values.numel()])
    return stored, bnb.dequantize_4bit(codes, state).float().reshape(values.shape)


def is_projection(name: str, values: torch.Tensor) -> bool:
    return values.ndim == 2 and ".layers." in name and not name.endswith(".gate.weight")


def rewrite(source: Path, folder: Path, tensors: Tensors, quantization: dict[str, Any] | None = None) -> Path:
    shutil.copytree(source, folder)
    save_file({name: each.contiguous() for name, each in tensors.items()}, folder / "model.safetensors")
    config = json.loads((source / "config.json").read_text())
    (folder / "config.json").write_text(
        json.dumps(config | ({"quantization_config": quantization} if quantization else {}))
    )
    return folder


def four_bit_models(source: Path, folder: Path, skipped: str = "nothing", **options: Any) -> tuple[Path, Path]:
    """The model in 4 bits, and the same decoded."""
    stored, decoded = load_file(source / "model.safetensors"), load_file(source / "model.safetensors")
    for name, values in list(stored.items()):
        if is_projection(name, values) and skipped not in name:
            parts, decoded[name] = in_four_bits(name, values, **options)
            stored |= parts
    config = {"quant_method": "bitsandbytes", "load_in_4bit": True, "llm_int8_skip_modules": [skipped]}
    return rewrite(source, folder / "stored", stored, config), rewrite(source, folder / "decoded", decoded)


def record(path: Path) -> None:
    """An odd number of values in over 256 blocks, of which one is all zeros."""
    dense = torch.randn(41, 401, generator=torch.Generator().manual_seed(0)).bfloat16()
    dense.view(-1)[64:128] = 0
    tensors = {"dense": dense}
    kinds: dict[str, dict[str, Any]] = {"nf4": {"nests": True}, "fp4": {"blocksize": 128}}
    for name, options in kinds.items():
        stored, decoded = in_four_bits(f"{name}.weight", dense, quant_type=name, **options)
        tensors |= stored | {f"{name}.sampled": decoded.flatten()[::16].contiguous()}
    save_file(tensors, path)
