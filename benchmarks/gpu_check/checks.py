"""The checks on tiny models. They need little of the card, so they run side by side.

Each trains a few steps of SGD on the device and in float32 on the CPU, and compares the two updates.
"""

import functools
import json
import math
import os
import signal
import socket
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import product
import workloads
from product import Row, Settings

from gpu_check.bench import KIT, Bench

# The distance between two updates, relative to the CPU's. In bf16 a token near a tie may go to another expert.
UPDATE_LIMITS = {"bf16": 0.15, "fp32": 2e-3}
OBJECTIVES = [
    "dpo",
    "orpo",
    "sft",
    "robust",
    "hinge",
    "ipo",
    "dpo_norm",
    "simpo",
    "cpo",
    "apo_zero",
    "apo_down",
    "kto",
    "apo_zero_unpaired",
    "reward",
]
LORA: Settings = {"lora.rank": 8}
QLORA = LORA | {"model.quantization": "nf4"}
COMPILED: Settings = {"training.compile_model": True}
FP32: Settings = {"training.precision": "fp32"}
PLAIN: Settings = {"training.fused_kernels": False}
ADAMW: Settings = {"training.optimizer": "adamw", "training.learning_rate": 1e-3, "training.adam_epsilon": 1e-4}
EIGHT_BITS: Settings = {"training.optimizer": "adamw_8bit"}
OFFLOADED: Settings = {"training.offload": "optimizer"}
MIXTURE = "qwen3_5_moe_text"
# The family and the settings of each.
OPTIONS: dict[str, tuple[str, Settings]] = {
    "LoRA with dropout": ("llama", LORA | {"lora.dropout": 0.1, "lora.modules_to_save": ["lm_head"]}),
    "QLoRA": ("llama", QLORA),
    "AdamW": ("llama", FP32 | ADAMW),
    "8-bit AdamW": ("llama", FP32 | ADAMW | EIGHT_BITS),
    "offloading": ("llama", ADAMW | OFFLOADED),
    "privacy": ("llama", LORA | workloads.PRIVATE | {"privacy.noise_multiplier": 0.01}),
    "nothing shared": ("llama", {"training.share_prefix": False}),
    "padding": ("llama", COMPILED | {"training.padding": "longest"}),
    "Gemma 4 in fp32": ("gemma4_text, experts", FP32),
    "a mixture in fp32": (MIXTURE, FP32),
    "a mixture's LoRA": (MIXTURE, LORA | {"training.gradient_checkpointing": True}),
    "a mixture's QLoRA in graphs": (MIXTURE, QLORA | COMPILED),
    "a mixture's plain ops": (MIXTURE, FP32 | PLAIN),
}
SHARDINGS = {"DDP": "none", "ZeRO-1": "optimizer", "ZeRO-3": "full"}
DECODED = ("llama", "gemma4_text, experts", MIXTURE)
Check = Callable[[], float | None]


@functools.cache
def family_cases() -> dict[str, Row]:
    return {case["name"]: case for case in json.loads((KIT / "tests/fixtures/families.json").read_text())["cases"]}


def saved_weights(folder: Path) -> list[float]:
    from safetensors.numpy import load_file  # Listing the stages needs no package.

    (path,) = folder.glob("*.safetensors")
    return [value for _, tensor in sorted(load_file(path).items()) for value in tensor.ravel().tolist()]


def soften_scores(folder: Path) -> Path:
    """Gemma 4 does not scale its scores. With norm weights of 1 its attention is too sharp for bf16 to follow."""
    from safetensors.numpy import load_file, save_file

    path = folder / "model.safetensors"
    save_file({name: tensor / 8 if "q_norm" in name else tensor for name, tensor in load_file(path).items()}, path)
    return folder


class Checks:
    """Each check raises an error or returns, with the distance that it measured, if any."""

    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self.variables = {"OMP_NUM_THREADS": "1"}

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.bench.scratch))

    def start(self, command: list[Any], variables: dict[str, str] | None = None) -> subprocess.Popen[str]:
        environment = self.bench.environment(self.variables | (variables or {}))
        return subprocess.Popen(
            list(map(str, command)), env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )

    @staticmethod
    def finish(process: subprocess.Popen[str]) -> str:
        output, errors = process.communicate()
        if process.returncode != 0:
            last = errors.strip().rpartition("\n")[2]
            raise RuntimeError(f"exit {process.returncode}: {last[:200]}\n{process.args!r}\n{output}{errors}")
        return output

    def run(self, *command: Any) -> None:
        print(self.finish(self.start(list(command))), flush=True)

    def start_training(self, settings: Settings, ranks: int = 1) -> tuple[Path, list[subprocess.Popen[str]]]:
        folder = self.new_folder() / "run"
        command = [product.BINARY, *product.arguments_for("train", settings | {"output.dir": folder})]
        if ranks == 1:
            return folder, [self.start(command)]
        with socket.create_server(("127.0.0.1", 0)) as listener:
            world = {
                "WORLD_SIZE": str(ranks),
                "MASTER_ADDR": "127.0.0.1",
                "MASTER_PORT": str(listener.getsockname()[1]),
            }
        # NCCL accepts two ranks on one card only if they seem to be on two hosts.
        own = [{"RANK": str(rank), "LOCAL_RANK": "0", "NCCL_HOSTID": f"host-{rank}"} for rank in range(ranks)]
        return folder, [self.start(command, world | variables) for variables in own]

    def train(self, settings: Settings, ranks: int = 1) -> Path:
        """Returns the folder of the saved model or adapter."""
        folder, processes = self.start_training(settings, ranks)
        for process in processes:
            self.finish(process)
        return folder / ("adapter" if "lora.rank" in settings else "model")

    def settings(self, family: str, changes: Settings) -> Settings:
        folder = self.new_folder()
        config = json.loads(json.dumps(family_cases()[family]["config"]))
        text = config.get("text_config", config)
        text |= {key: 509 for key in ("vocab_size", "vocab_size_per_layer_input") if key in text} | {
            "initializer_range": 0.03
        }
        (folder / "config.json").write_text(json.dumps(config))
        settings: Settings = {
            "model.path": folder,
            "model.tokenizer": product.TINY_MODEL,
            "model.random_weights": True,
            "data.train": product.OWN_ROWS,
            "data.max_rows": 16,
            "data.shuffle": False,
            "training.device": self.bench.device,
            "training.precision": "bf16",
            "training.memory_limit": "3GB",
            "training.effective_batch_size": 8,
            "training.max_steps": 2,
            "training.optimizer": "sgd",
            "training.learning_rate": 0.003,
            "training.lr_scheduler": "constant",
            "output.dtype": "fp32",
        }
        if family.startswith("gemma4"):
            saved = self.train(settings | FP32 | {"training.device": "cpu", "training.learning_rate": 0})
            settings |= {"model.path": soften_scores(saved), "model.random_weights": False}
        return settings | changes

    def update(self, family: str, changes: Settings, ranks: int = 1) -> float:
        settings = self.settings(family, changes)
        on_cpu = settings | FP32 | {"training.device": "cpu", "training.compile_model": False}
        updates = []
        for own, its_ranks in ((settings, ranks), (on_cpu, 1)):
            untrained = own | {"training.device": "cpu", "training.learning_rate": 0}
            start, end = saved_weights(self.train(untrained)), saved_weights(self.train(own, its_ranks))
            updates.append([after - before for before, after in zip(start, end, strict=True)])
        distance = math.dist(*updates) / math.hypot(*updates[1])
        if not distance <= UPDATE_LIMITS[settings["training.precision"]]:
            raise RuntimeError(f"the update is off by {distance:.1e}")
        return distance

    def samples(self, family: str) -> None:
        """In fp32 the samples equal the CPU's. In bf16 on a GPU they are the same in any batch."""
        model = self.train(self.settings(family, FP32 | {"training.device": "cpu"}))

        def sample(device: str, precision: str, batch: int) -> list[Row]:
            command = [
                product.BINARY,
                "generate",
                model,
                "--prompt",
                "Hello",
                "--prompt",
                "Why is the sky blue?",
                "--json",
            ]
            command += ["--samples", "10", "--temperature", "1", "--top-p", "0.9", "--max-tokens", "6"]
            output = self.finish(
                self.start([*command, "--device", device, "--precision", precision, "--batch-size", str(batch)])
            )
            return [json.loads(line)["token_ids"] for line in output.splitlines()]

        if sample(self.bench.device, "fp32", 3) != sample("cpu", "fp32", 20):
            raise RuntimeError("the samples differ from the CPU's")
        if self.bench.on_gpu and sample("cuda", "bf16", 3) != sample("cuda", "bf16", 20):
            raise RuntimeError("the samples depend on the batch")

    def lost_rank(self) -> None:
        """When one rank is killed, the other exits with 1 and names it."""
        endless = {"training.max_steps": 100_000, "distributed.shard": "full", "distributed.timeout_seconds": 40}
        _, (first, second) = self.start_training(self.settings("llama", endless), 2)
        for line in first.stderr or ():
            if line.startswith("step 2/"):
                second.send_signal(signal.SIGKILL)
                break
        _, errors = first.communicate()
        second.kill()
        second.communicate()
        print(f"after a rank was killed: {errors[-1500:]}", flush=True)
        if first.returncode != 1 or "rank 1 died" not in errors:
            raise RuntimeError(f"exit {first.returncode}: {errors.strip()[-200:]}")

    def by_group(self) -> dict[str, dict[str, Check]]:
        """The slowest come first."""
        call, device = functools.partial, self.bench.device
        # One case of each family's text model, and those that add experts to a family.
        families = [
            name
            for name, case in family_cases().items()
            if "text_config" not in case["config"]
            and ("," not in name or name.endswith(", experts") or name == "phi3, long")
        ]
        tag = "[gpu]" if self.bench.on_gpu else "[gpu rehearsal]"
        adapter = KIT / "tests/fixtures/peft-adapter"
        on_two_ranks: dict[str, Check] = {"a lost rank": self.lost_rank}
        for name, shard in SHARDINGS.items():
            on_two_ranks[name] = call(self.update, "llama", FP32 | {"distributed.shard": shard}, 2)
        on_two_ranks["offloaded ZeRO-3"] = call(self.update, "llama", OFFLOADED | {"distributed.shard": "full"}, 2)
        return {
            "two ranks": on_two_ranks,
            "commands": {
                "selftest": call(self.run, product.BINARY, "selftest", "--device", device, "--only", "kernels"),
                "the tests": call(self.run, KIT / "with-torch", KIT / "bin" / "tensor_tests", f"{tag}~*self-test*"),
                "eval": call(
                    self.run,
                    product.BINARY,
                    "eval",
                    "configs/tiny.yaml",
                    f"training.device={device}",
                    "--model",
                    adapter,
                ),
            },
            "decoding": {name: call(self.samples, name) for name in DECODED},
            "options": {name: call(self.update, *case) for name, case in OPTIONS.items()},
            "families": {name: call(self.update, name, {}) for name in families},
            "objectives": {
                name: call(
                    self.update,
                    "llama",
                    {"objective.algo": name} | ({"objective.label_smoothing": 0.1} if name == "robust" else {}),
                )
                for name in OBJECTIVES
            },
        }


def checks(bench: Bench) -> None:
    """every family, objective and option on a tiny model against the CPU, two ranks, and the self-test"""
    cores = len(os.sched_getaffinity(0))
    with ThreadPoolExecutor(min(cores, 14)) as pool:
        groups = {
            group: {name: pool.submit(check) for name, check in own.items()}
            for group, own in Checks(bench).by_group().items()
        }
        for group, outcomes in groups.items():
            distances = []
            for name, outcome in outcomes.items():
                with bench.findings.part(f"{group}, {name}"):
                    distances.append(outcome.result())
                    print(f"{group}, {name}: {distances[-1] or 'passed'}", flush=True)
            worst = max(filter(None, distances), default=0)
            bench.findings.report(
                f"{group}: {len(distances)} of {len(outcomes)}" + (f", within {worst:.0e}" if worst else "")
            )
