"""The stages that compare results with those of an independent path."""

import shutil
from typing import Any

import product
from product import Row

from gpu_check.bench import KIT, Bench, largest_gap

COMPARED = ("loss", "grad_norm", "logps/chosen")
FP32_LIMIT = 1e-3
LEAST_BF16_LIMIT = 1e-2


def selftest(bench: Bench) -> None:
    """every kernel, attention and the collectives, with each kernel's bandwidth"""
    status, lines = bench.stream([product.BINARY, "selftest", "--device", bench.device, "--bandwidth"])
    failed = [" ".join(line.split("FAILED")[0].split()) for line in lines if "FAILED" in line]
    passed = sum("ok" in line.split() for line in lines)
    machine = lines[0].split(",")[0] if lines else "no output"
    bench.findings.expect(status == 0, f"{machine}: {passed} checks agree, and {len(failed)} do not")
    if failed:
        bench.findings.report(f"the first that does not is {failed[0]}")


def compare_steps(bench: Bench, name: str, ours: list[Row], exact: list[Row], rounded: list[Row] | None) -> None:
    """In bf16 prefopt may stray from float32 three times as far as transformers' `rounded` run does.

    The first step has a limit of its own, since only the later ones also have the rounding of updated weights.
    """
    holds, texts = True, []
    for count in (1, len(exact)):
        gap = largest_gap(ours[:count], exact[:count], COMPARED)
        limit = FP32_LIMIT
        if rounded:
            limit = max(3 * largest_gap(rounded[:count], exact[:count], COMPARED), LEAST_BF16_LIMIT)
        holds &= gap <= limit
        texts.append(f"{gap:.0e} (limit {limit:.0e}) by step {count}")
    bench.findings.expect(holds, f"{name} is off by {' and '.join(texts)}")


def losses(bench: Bench) -> None:
    """losses, log-probs and gradient norms beside transformers', on a Llama and a Qwen3 shape"""
    pairs, steps = 8, 3
    path, rows = bench.rows(pairs)  # Every step takes the same rows, so that the loss moves.
    for shape in (bench.sizes.llama, bench.sizes.qwen3):
        with bench.findings.part(shape):
            settings = bench.settings(shape, path, pairs, steps)
            if not bench.on_gpu:
                settings["training.learning_rate"] = 1e-4  # A small model needs more to move as far.
            exact, rounded = bench.padded_loop(settings, [rows] * steps, 2, ["fp32", "bf16"])
            print(f"transformers in fp32: {exact}\ntransformers in bf16: {rounded}")
            for precision in ("bf16", "fp32"):
                with bench.findings.part(f"{shape} in {precision}"):
                    ours = bench.train(settings | {"training.precision": precision})
                    print([{key: step[key] for key in COMPARED} for step in ours])
                    compare_steps(
                        bench, f"{shape} in {precision}", ours, exact, rounded if precision == "bf16" else None
                    )


def sanitizers(bench: Bench) -> None:
    """the quick self-test and a step under compute-sanitizer's memcheck and racecheck"""
    sanitizer = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path="/usr/local/cuda/bin")
    if bench.on_gpu and sanitizer is None:
        bench.findings.skip("compute-sanitizer is not installed")
    run = [KIT / "bin" / "prefopt", "train", "configs/tiny.yaml", f"training.device={bench.device}", "data.eval=null"]
    run += ["training.max_steps=1", f"output.dir={bench.scratch / 'sanitized'}", "output.overwrite=true"]
    # memcheck sees every kernel, LibTorch's attention included, since prefopt gives that its offsets.
    for tool, only in (("memcheck", []), ("racecheck", ["--kernel-name", "kns=prefopt"])):
        watcher: list[Any] = [sanitizer, "--tool", tool, "--error-exitcode", "1", *only] if bench.on_gpu else []
        # Without LibTorch's cache, each tensor's bounds are an allocation's.
        status, _ = bench.stream([KIT / "with-torch", *watcher, *run], {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"})
        name = tool if bench.on_gpu else f"{tool}'s run, without the sanitizer,"
        bench.findings.expect(status == 0, f"{name} exited with {status}")


def tests(bench: Bench) -> None:
    """the tests that need a GPU, `eval` and `generate`"""
    chosen = "[gpu]" if bench.on_gpu else "[gpu rehearsal]"
    adapter = KIT / "tests" / "fixtures" / "peft-adapter"
    commands: dict[str, list[Any]] = {
        "the tests": [KIT / "with-torch", KIT / "bin" / "tensor_tests", chosen],
        "eval": [product.BINARY, "eval", "configs/tiny.yaml", f"training.device={bench.device}", "--model", adapter],
        "generate": [product.BINARY, "generate", product.TINY_MODEL, "--device", bench.device, "--prompt", "Hello"],
    }
    for name, command in commands.items():
        status, _ = bench.stream(command)
        bench.findings.expect(status == 0, f"{name} exited with {status}")
