"""Reads and tokenises many pairs with `prefopt prepare`, cold and then from its cache, beside the tokenizers library.

prefopt is timed as a whole process. The library is timed on `encode_batch_fast` alone, for the same three texts of each
row. Run nothing else meanwhile.
"""

import argparse
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import huggingface_hub
import product
import tokenizers
import workloads

TURN = "\n\nAssistant:"


# A child's peak memory starts at its parent's, so a small process starts prefopt.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def numbered_rows(source: Path, count: int) -> Iterator[product.Row]:
    """hh-harmless over and over, with a number that makes each row differ."""
    for number, row in enumerate(itertools.islice(itertools.cycle(product.read_rows(source)), count)):
        end = row["chosen"].rindex(TURN) + len(TURN)
        rejected = row["rejected"].rpartition(TURN)[2].partition("\n\nHuman:")[0]
        yield {"prompt": f"{number}{row['chosen'][:end]}", "chosen": row["chosen"][end:], "rejected": rejected}


def time_prefopt(settings: product.Settings) -> str:
    command: list[str | Path] = [sys.executable, "-c", LAUNCHER, product.BINARY]
    out = subprocess.check_output([*command, *product.arguments_for("prepare", settings)], text=True)
    seconds, peak_kilobytes = map(float, out.splitlines()[-1].split())
    data_seconds = re.findall(r"the data took ([\d.]+) s", out)[0]
    return f"{seconds:.2f} ({data_seconds}) | {peak_kilobytes * 1024 / 1e6:.0f} MB"


def time_library(folder: Path, rows: Iterator[product.Row]) -> float:
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    seconds = 0.0
    for batch in itertools.batched(rows, 1000):
        texts = [row["prompt"] + answer for row in batch for answer in ("", row["chosen"], row["rejected"])]
        start = time.perf_counter()
        tokenizer.encode_batch_fast(texts)
        seconds += time.perf_counter() - start
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark tokenising", description=__doc__)
    parser.add_argument(
        "--data", type=Path, default=os.environ.get("PREFOPT_TEST_DATA"), help="default: PREFOPT_TEST_DATA"
    )
    parser.add_argument("--rows", type=int, nargs="+", default=[20_000, 200_000])
    arguments = parser.parse_args()
    if arguments.data is None:
        print("skipped: set PREFOPT_TEST_DATA or --data to the folder that docs/development.md describes")
        return
    threads = len(os.sched_getaffinity(0))
    os.environ["RAYON_NUM_THREADS"] = str(threads)
    source = arguments.data / "data" / "hh-harmless.train.jsonl.gz"
    smollm2 = huggingface_hub.snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns="tokenizer*")
    print("| tokenizer | rows | library, s | cold, s (data) | peak | cached, s (data) | peak |\n" + "|---" * 7 + "|")
    for name, folder in {"TinyLlama": arguments.data / "tokenizers" / "tinyllama", "SmolLM2": Path(smollm2)}.items():
        for count in arguments.rows:
            with tempfile.TemporaryDirectory() as scratch:
                os.environ["PREFOPT_CACHE"] = scratch
                path = Path(scratch) / "rows.jsonl"
                with path.open("w") as file:
                    file.writelines(json.dumps(row) + "\n" for row in numbered_rows(source, count))
                settings = workloads.random_model("135M", Path(scratch))
                settings |= {"model.tokenizer": folder, "data.train": path, "training.threads": threads}
                ours = " | ".join(time_prefopt(settings) for _ in ("cold", "cached"))
            print(
                f"| {name} | {count:,} | {time_library(folder, numbered_rows(source, count)):.1f} | {ours} |",
                flush=True,
            )
    print(f"\n{threads} threads; tokenizers {version('tokenizers')}")


if __name__ == "__main__":
    main()
