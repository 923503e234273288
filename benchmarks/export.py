"""Times `prefopt export --gguf` beside llama-quantize, and shows how much of a run's gain each type keeps.

prefopt starts from a Hugging Face folder in bf16. llama-quantize starts from a GGUF file in bf16, whose conversion is
not timed. Both read from the page cache, and only prefopt syncs what it writes.
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

import product
import workloads
from servers import LLAMA_CPP

TYPES = ["q4_k_m", "q5_k_m", "q6_k"]
# Each is the quickstart with these overrides.
RUNS = {
    "smollm2": [],
    "granite": ["model.path=ibm-granite/granite-4.0-350m", "lora.rank=16", "training.learning_rate=2e-4"],
    "smollm2-small-update": ["objective.sft_weight=0", "training.learning_rate=1e-7", "training.epochs=1"],
}


def time_types(shape: str, types: list[str], scratch: Path) -> None:
    settings = workloads.random_model(shape, scratch) | {"data.train": product.OWN_ROWS, "objective.algo": "sft"}
    settings |= {"training.optimizer": "sgd", "output.dtype": "bf16"}
    model = workloads.untrained(settings, scratch / shape) / "model"
    source, out = scratch / f"{shape}.gguf", scratch / "out.gguf"
    product.call("export", model, source, "--gguf", "bf16")
    for kind in types:
        theirs: list[str | Path] = [LLAMA_CPP / "llama-quantize", source, out, kind, str(os.cpu_count())]
        ours: list[str | Path] = [product.BINARY, "export", model, out, "--gguf", kind]
        cells = []
        for command in (theirs, ours):
            os.sync()
            seconds, peak, _ = workloads.measure(*command)
            cells.append(f"{seconds:.1f} s, {peak / 1e9:.2f} GB")
            out.unlink()
        print(f"| {shape} | {kind} | {' | '.join(cells)} |", flush=True)


def show_gains(name: str, types: list[str], scratch: Path) -> None:
    run = scratch / name
    product.call("train", product.ROOT / "configs" / "quickstart.yaml", *RUNS[name], f"output.dir={run}")
    for kind in types:
        print(f"\n{name} in {kind}", flush=True)
        subprocess.run([product.BINARY, "export", run, scratch / f"{name}-{kind}.gguf", "--gguf", kind], check=False)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark export", description=__doc__)
    parser.add_argument("--shapes", nargs="*", choices=workloads.SHAPES, default=["135M", "1B"])
    parser.add_argument("--runs", nargs="*", choices=RUNS, default=list(RUNS))
    parser.add_argument("--types", nargs="+", default=TYPES)
    parser.add_argument("--keep", type=Path, help="a folder in which the runs and their files stay")
    arguments = parser.parse_args()
    os.chdir(product.ROOT)
    with tempfile.TemporaryDirectory() as scratch:
        print("| shape | type | llama-quantize | prefopt |\n|---|---|---|---|")
        for shape in arguments.shapes:
            time_types(shape, arguments.types, Path(scratch))
        for name in arguments.runs:
            show_gains(name, arguments.types, arguments.keep or Path(scratch))


if __name__ == "__main__":
    main()
