"""Shards as PyTorch itself writes them, from four Gloo ranks that hold DTensors."""

import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

RANKS = 4
# A tensor, and the dimensions that are split: one for a row of four ranks, two for a 2 x 2 mesh, none for a plain one.
Split = tuple[Any, tuple[int | None, ...]]


def every_kind() -> dict[str, Split]:
    generator = torch.Generator().manual_seed(0)

    def draw(*shape: int) -> Any:
        return torch.randn(shape, generator=generator)

    return {
        "rows": (draw(8, 6), (0,)),
        "columns": (draw(6, 8), (1,)),
        "blocks": (draw(6, 10), (0, 1)),
        "uneven rows": (draw(7, 3), (0,)),
        "uneven columns": (draw(3, 5).bfloat16(), (1,)),
        "fewer rows than ranks": (draw(2, 3), (0,)),
        "3-D, middle": (draw(3, 9, 4), (1,)),
        "3-D, blocks": (draw(5, 3, 7).half(), (0, 2)),
        "half replicated": (draw(4, 6), (None, 1)),
        "integers": (torch.arange(-20, 25).view(5, 9), (1,)),
        "plain": (draw(3, 2).double(), ()),
        "scalar": (torch.tensor(2.5), ()),
    }


def save_as_rank(rank: int, make: Callable[[], dict[str, Split]], folder: Path) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Gloo greets there.
    warnings.filterwarnings("ignore", "TypedStorage")
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}.store", rank=rank, world_size=RANKS)
    meshes = {1: init_device_mesh("cpu", (RANKS,)), 2: init_device_mesh("cpu", (2, 2))}
    state = {}
    for name, (tensor, split) in make().items():
        placements = [Replicate() if dimension is None else Shard(dimension) for dimension in split]
        state[name] = distribute_tensor(tensor, meshes[len(split)], placements, src_data_rank=None) if split else tensor
    dcp.save(state, storage_writer=dcp.HuggingFaceStorageWriter(str(folder), save_distributed=True))
    dist.destroy_process_group()


def save(make: Callable[[], dict[str, Split]], folder: Path) -> None:
    """`make` must give the same tensors in every process."""
    torch.multiprocessing.spawn(save_as_rank, (make, folder.absolute()), RANKS)
    Path(f"{folder}.store").unlink(missing_ok=True)
