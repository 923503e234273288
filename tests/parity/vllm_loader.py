"""Gives a `vllm serve` command to vLLM's own parser and adapter loader, on the CPU, and runs no kernel.

It runs in vLLM's interpreter. It reads a folder and a command from each line of standard input, and answers with the
names of the adapter's up factors that did not reach the model, or with an error.
"""

import json
import os
import shlex
import sys
import tempfile
import traceback
from typing import Any

os.environ.update(VLLM_TARGET_DEVICE="cpu", VLLM_NO_USAGE_STATS="1", GLOO_SOCKET_IFNAME="lo", HF_HUB_OFFLINE="1")

import torch
from safetensors.torch import load_file
from vllm.config import set_current_vllm_config
from vllm.distributed import destroy_model_parallel, init_distributed_environment, initialize_model_parallel
from vllm.engine.arg_utils import EngineArgs
from vllm.entrypoints.common.cli_args import make_arg_parser
from vllm.lora.request import LoRARequest
from vllm.lora.worker_manager import WorkerLoRAManager
from vllm.model_executor.layers.fused_moe.experts.triton_moe import TritonExperts
from vllm.model_executor.model_loader.utils import initialize_model
from vllm.platforms import current_platform
from vllm.utils.argparse_utils import FlexibleArgumentParser


def tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, list | tuple):
        return [each for item in value for each in tensors_in(item)]
    return [value] if torch.is_tensor(value) else []


def lost_factors(command: str, scratch: str) -> list[str]:
    arguments = make_arg_parser(FlexibleArgumentParser()).parse_args(shlex.split(command)[2:])
    arguments.model, arguments.enforce_eager, arguments.max_model_len = arguments.model_tag, True, 128
    config = EngineArgs.from_cli_args(arguments).create_engine_config()
    with set_current_vllm_config(config):
        destroy_model_parallel()
        init_distributed_environment(1, 0, f"file://{scratch}/store", 0, "gloo")
        initialize_model_parallel(1, 1)
        torch.set_default_dtype(config.model_config.dtype)
        model = initialize_model(config)
        for module in model.modules():
            if hasattr(module, "w13_weight"):
                module.quant_method.process_weights_after_loading(module)
        manager = WorkerLoRAManager(config, torch.device("cpu"), getattr(model, "embedding_modules", {}))
        manager.create_lora_manager(model, config)
        (stated,) = arguments.lora_modules
        manager.add_adapter(LoRARequest(stated.name, 1, stated.path, is_3d_lora_weight=stated.is_3d_lora_weight))
    held = [
        each.flatten()
        for module in model.modules()
        for name, value in vars(module).items()
        if name.endswith("lora_b_stacked")
        for each in tensors_in(value)
    ]
    # Each up factor is filled with a number of its own, and the adapter's scale is 1.
    numbers = set(torch.cat(held).unique().tolist())
    factors = load_file(f"{stated.path}/adapter_model.safetensors")
    return [name for name, each in factors.items() if "lora_B" in name and each.flatten()[0].item() not in numbers]


def main() -> None:
    # The CUDA package has none of the CPU's kernels, which this hook would ask for.
    type(current_platform).check_and_update_config = classmethod(lambda *_: None)
    # Only this backend takes adapters on experts. It is built here, and never run.
    TritonExperts._supports_current_device = staticmethod(lambda: True)
    with tempfile.TemporaryDirectory() as scratch:
        for line in sys.stdin:
            folder, command = json.loads(line)
            os.chdir(folder)
            try:
                answer: Any = lost_factors(command, scratch)
            except Exception:
                answer = traceback.format_exc()
            print("\nanswer:", json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
