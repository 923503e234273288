"""Consolidates 2 GB that PyTorch wrote from four ranks, beside `cp` and PyTorch's own consolidation.

The shards are in the page cache. prefopt syncs what it writes, so each peer is shown with and without a sync.
"""

import argparse
import functools
import json
import os
import shutil
import statistics
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import product
import pytorch_shards
import torch
from safetensors import safe_open
from workloads import measure

# One tensor of 1.05 GB, as a large embedding is, and fifteen projections.
SHAPES = {"embedding": (64000, 4096)} | {f"projection.{number}": (4096, 4096) for number in range(15)}
SPLITS = {"columns": (1,), "rows": (0,), "blocks": (0, 1)}
PYTORCH = """
import json, sys, time
from torch.distributed.checkpoint._consolidate_hf_safetensors import consolidate_safetensors_files as consolidate
start = time.perf_counter()
consolidate(sys.argv[1], sys.argv[2], dict.fromkeys(json.loads(sys.argv[3]), 1), num_threads=int(sys.argv[4]))
print(time.perf_counter() - start)
"""


def tensors(split: tuple[int, ...]) -> dict[str, pytorch_shards.Split]:
    generator = torch.Generator().manual_seed(0)
    return {name: (torch.rand(shape, generator=generator), split) for name, shape in SHAPES.items()}


def seconds_to_sync() -> float:
    start = time.perf_counter()
    os.sync()
    return time.perf_counter() - start


def check(folder: Path, split: tuple[int, ...]) -> None:
    with safe_open(next(folder.glob("*.safetensors")), "pt") as file:
        if not all(file.get_tensor(name).equal(tensor) for name, (tensor, _) in tensors(split).items()):
            sys.exit(f"{folder} does not hold the tensors that were sharded")


def compare(kind: str, scratch: Path, repeats: int) -> None:
    shards, out = scratch / kind, scratch / "out"
    pytorch_shards.save(functools.partial(tensors, SPLITS[kind]), shards)
    commands: dict[str, list[str | Path]] = {
        "cp": ["cp", "-r", "--reflink=never", shards, out],
        "PyTorch": [sys.executable, "-c", PYTORCH, shards, out, json.dumps(list(SHAPES)), str(os.cpu_count())],
        "prefopt": [product.BINARY, "consolidate", shards, out],
    }
    runs: dict[str, list[tuple[float, float, int]]] = {name: [] for name in commands}
    for repeat in range(repeats):
        for name, command in commands.items():
            out.mkdir()
            os.sync()
            seconds, peak, printed = measure(*command)
            seconds = float(printed) if name == "PyTorch" else seconds  # without starting Python
            runs[name].append((seconds, seconds + seconds_to_sync(), peak))
            if repeat == 0 and name != "cp":
                check(out, SPLITS[kind])
            shutil.rmtree(out)
    shutil.rmtree(shards)
    for name, each in runs.items():
        plain, synced, peaks = zip(*each, strict=True)
        times = " | ".join(f"{statistics.median(x):.2f} ({min(x):.2f} to {max(x):.2f})" for x in (plain, synced))
        print(f"| {kind} | {name} | {times} | {max(peaks) / 1e6:.0f} MB |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark consolidation", description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--splits", nargs="+", choices=SPLITS, default=["columns"])
    parser.add_argument("--folder", help="where to write; the default is the temporary folder")
    arguments = parser.parse_args()
    print("| shards | by | median seconds | with a sync | peak memory |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
        for kind in arguments.splits:
            compare(kind, Path(scratch), arguments.repeats)
    seconds, peak, _ = measure(product.BINARY, "--version")
    print(f"\nprefopt idle: {seconds:.2f} s and {peak / 1e6:.0f} MB; torch {version('torch')}")


if __name__ == "__main__":
    main()
