"""Times a sweep of nine short LoRA runs on the quickstart, beside one command for each. Run nothing else meanwhile."""

import argparse
import itertools
import json
import os
import tempfile
import time
from pathlib import Path

import product

RATES = ["1e-05", "0.0001", "0.001"]
BETAS = ["0.05", "0.1", "0.5"]
FIXED = ["configs/quickstart.yaml", "lora.rank=16", "training.epochs=1"]


def main() -> None:
    argparse.ArgumentParser(prog="scripts/benchmark sweep", description=__doc__).parse_args()
    os.chdir(product.ROOT)
    with tempfile.TemporaryDirectory() as scratch:
        grid = [f"training.learning_rate=[{','.join(RATES)}]", f"objective.beta=[{','.join(BETAS)}]"]
        start = time.perf_counter()
        output = product.call("sweep", *FIXED, *grid, f"output.dir={scratch}/sweep", "--json", cache=f"{scratch}/cache")
        swept = time.perf_counter() - start
        runs = [json.loads(line) for line in output.splitlines()]
        for run in runs:
            print(f"{Path(run['dir']).name}: {run['status']} after {run['steps']} steps", flush=True)

        start = time.perf_counter()
        for rate, beta in itertools.product(RATES, BETAS):
            name = f"learning_rate-{rate}_beta-{beta}"
            own = [f"training.learning_rate={rate}", f"objective.beta={beta}", f"output.dir={scratch}/alone/{name}"]
            product.call("train", *FIXED, *own, cache=f"{scratch}/cache-{name}")
        alone = time.perf_counter() - start
        product.call("report", f"{scratch}/alone")
        winner = Path(scratch, "alone", "report.html").read_text().partition("The best run is ")[2].partition(",")[0]

        best = Path(runs[0]["dir"])
        weights = Path("adapter", "adapter_model.safetensors")
        is_same = (best / weights).read_bytes() == Path(scratch, "alone", best.name, weights).read_bytes()
    print(f"\nthe sweep: {swept:.0f} s, and {best.name} wins\nnine commands: {alone:.0f} s, and {winner} wins")
    print(f"ratio: {swept / alone:.2f}; the winner's weights are {'the same' if is_same else 'DIFFERENT'} alone")


if __name__ == "__main__":
    main()
