"""The stages that compare results with those of an independent path."""

import shutil
from typing import Any

import product

from gpu_check.bench import KIT, LOSS_TOLERANCE, Bench, largest_gap

# Against transformers in the same precision. Random weights give any forward about the same log-probs, so that limit
# must be narrow: on the 1B shape a wholly wrong forward would move them by about 4e-3.
LIMITS = {
    "bf16": {"loss": LOSS_TOLERANCE["bf16"], "grad_norm": 3e-2, "logps/chosen": 5e-4},
    "fp32": {"loss": 1e-3, "grad_norm": 1e-3, "logps/chosen": 2e-5},
}


def bandwidth(bench: Bench) -> None:
    """the self-test, with the bandwidth of each kernel and of the collectives"""
    for part in ("kernels", "collectives"):  # apart, so that a fault of NCCL's hides no kernel
        status, lines = bench.stream(
            [product.BINARY, "selftest", "--device", bench.device, "--bandwidth", "--only", part]
        )
        failed = [" ".join(line.split("FAILED")[0].split()) for line in lines if "FAILED" in line]
        passed = sum("ok" in line.split() for line in lines)
        subject = lines[0].split(",")[0] if lines else f"{part}, with no output"
        bench.findings.expect(status == 0, f"{subject}: {passed} checks agree, and {len(failed)} do not")
        if failed:
            bench.findings.report(f"the first that does not is {failed[0]}")


def losses(bench: Bench) -> None:
    """losses, gradient norms and log-probs beside transformers', on a Llama and a Qwen3 shape"""
    pairs, steps = 8, 3
    path, rows = bench.rows(pairs)  # Every step takes the same rows, so that the loss moves.
    for shape in (bench.sizes.llama, bench.sizes.qwen3):
        with bench.findings.part(shape):
            peer = bench.start_peer("padded_loop.py")
            settings = bench.settings(shape, path, pairs, steps)
            if not bench.on_gpu:
                settings["training.learning_rate"] = 1e-4  # A small model needs more to move as far.
            job = {"model": settings["model.path"], "learning_rate": settings["training.learning_rate"]}
            job |= {"steps": [rows] * steps, "device": bench.device, "micro_batch": 2, "precisions": list(LIMITS)}
            *_, peer_runs = bench.ask_peer(peer, job)
            for (precision, limits), theirs in zip(LIMITS.items(), peer_runs, strict=True):
                with bench.findings.part(f"{shape} in {precision}"):
                    ours = bench.train(settings | {"training.precision": precision})
                    for key in limits:
                        print(f"{key}: {[step[key] for step in ours]}, and theirs {[step[key] for step in theirs]}")
                    gaps = {key: largest_gap(ours, theirs, key) for key in limits}
                    bench.findings.expect(
                        all(gaps[key] <= limit for key, limit in limits.items()),
                        f"{shape} in {precision} is off by "
                        + ", ".join(f"{gap:.0e} in {key}" for key, gap in gaps.items()),
                    )


def sanitizers(bench: Bench) -> None:
    """the quick self-test and a step under compute-sanitizer's racecheck and memcheck"""
    sanitizer = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path="/usr/local/cuda/bin")
    if bench.on_gpu and sanitizer is None:
        bench.findings.skip("compute-sanitizer is not installed")
    run = [KIT / "bin" / "prefopt", "train", "configs/tiny.yaml", f"training.device={bench.device}", "data.eval=null"]
    run += ["training.max_steps=1", f"output.dir={bench.scratch / 'sanitized'}", "output.overwrite=true"]
    # memcheck sees every kernel, LibTorch's attention included, since prefopt gives that its offsets. So it is the
    # slower, and comes last.
    for tool, only in (("racecheck", ["--kernel-name", "kns=prefopt"]), ("memcheck", [])):
        watcher: list[Any] = [sanitizer, "--tool", tool, "--error-exitcode", "1", *only] if bench.on_gpu else []
        # Without LibTorch's cache, each tensor's bounds are an allocation's.
        status, _ = bench.stream([KIT / "with-torch", *watcher, *run], {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"})
        name = tool if bench.on_gpu else f"{tool}'s run, without the sanitizer,"
        bench.findings.expect(status == 0, f"{name} exited with {status}")
