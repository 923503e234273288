"""Times the refusal of input past each stated limit under a cap of 3 GB, and jobs below the limits at two sizes."""

import argparse
import json
import os
import resource
import shutil
import statistics
import struct
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import product
import pyarrow as pa
import pyarrow.parquet as pq

CAP_BYTES = 3_000_000_000
TINY = str(product.ROOT / "configs" / "tiny.yaml")
PAIR = {"prompt": "a\n", "chosen": "b", "rejected": "c"}


def run(folder: Path, arguments: list[str]) -> tuple[int, float, float, str]:
    """The exit status, the seconds, the peak in MB and the last line of the log."""
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            [product.BINARY, *arguments],
            cwd=product.ROOT,
            env=os.environ | {"PREFOPT_CACHE": str(folder / "cache")},
            stdout=subprocess.DEVNULL,
            stderr=log,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (CAP_BYTES, CAP_BYTES)),
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        last = (log.read().splitlines() or [""])[-1].replace(f"{folder}/", "")
    return process.returncode, time.perf_counter() - start, usage.ru_maxrss / 1000, last


def write(path: Path, text: str) -> str:
    path.write_text(text)
    return str(path)


def inspect_rows(folder: Path, rows: list[product.Row], *settings: str) -> list[str]:
    return ["inspect", TINY, f"data.train={product.write_rows(folder / 'rows.jsonl', rows)}", *settings]


def with_tokenizer(folder: Path, change: dict[str, Any], text: str) -> list[str]:
    model = Path(shutil.copytree(product.TINY_MODEL, folder / "model"))
    write(model / "tokenizer.json", json.dumps(json.loads((model / "tokenizer.json").read_text()) | change))
    return inspect_rows(folder, [PAIR | {"prompt": text}], f"model.path={model}")


def parquet(folder: Path, prompts: pa.Array) -> list[str]:
    answers = {side: [side] * len(prompts) for side in ("chosen", "rejected")}
    pq.write_table(
        pa.table({"prompt": prompts, **answers}), folder / "rows.parquet", compression="zstd", store_schema=False
    )
    return ["inspect", TINY, f"data.train={folder / 'rows.parquet'}"]


def aliases(folder: Path) -> list[str]:
    prompts = f"[&a {'x' * 500_000}{', *a' * 100_000}]"
    return ["inspect", write(folder / "config.yaml", f"{Path(TINY).read_text()}output.sample_prompts: {prompts}\n")]


def header(folder: Path) -> list[str]:
    model = Path(shutil.copytree(product.TINY_MODEL, folder / "model"))
    text = b'{"a":[' + b"{}," * 33_000_000 + b"0]}"
    (model / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text)
    return ["prepare", TINY, f"model.path={model}"]


REPLACE = {"type": "Replace", "pattern": {"String": "a"}, "content": "aa"}
BACKTRACK = {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "(a|aa){1,18}[bc]|."}}
SELECT = "{{ range(99999)|select('in', range(99999))|list }}"
PAST_A_LIMIT: dict[str, Callable[[Path], list[str]]] = {
    "YAML aliases that stand for 50 GB": aliases,
    "a JSON config and a comma": lambda folder: ["inspect", write(folder / "config.yaml", '{"model": {}},')],
    "Parquet with a list of 10⁸ nulls": lambda folder: parquet(
        folder, pa.ListArray.from_arrays([0, 10**8], pa.nulls(10**8, pa.string()))
    ),
    "Parquet with a dictionary value of 200 MB": lambda folder: parquet(
        folder, pa.DictionaryArray.from_arrays(pa.array([0] * 40, pa.int32()), ["a" * 200_000_000])
    ),
    "a safetensors header of 99 MB": header,
    "a template's search of one large range in another": lambda folder: [
        *("inspect", TINY, f"model.chat_template={write(folder / 'chat.jinja', SELECT)}")
    ],
    "a regular expression that backtracks": lambda folder: with_tokenizer(
        folder, {"pre_tokenizer": BACKTRACK}, "a" * 10**5
    ),
    "forty normalisers that each double the text": lambda folder: with_tokenizer(
        folder, {"normalizer": {"type": "Sequence", "normalizers": [REPLACE] * 40}}, "a" * 10**5
    ),
}


def train_rows(folder: Path, rows: list[product.Row], *settings: str) -> list[str]:
    return ["train", *inspect_rows(folder, rows, "data.eval=null", f"output.dir={folder / 'run'}", *settings)[1:]]


def sources(folder: Path, size: int) -> list[str]:
    paths = [str(product.write_rows(folder / f"{number}.jsonl", [PAIR])) for number in range(size)]
    return [
        "inspect",
        write(folder / "config.yaml", json.dumps({"model.path": str(product.TINY_MODEL), "data.train": paths})),
    ]


PRIVATE = ("privacy.dp_enabled=true", "privacy.noise_multiplier=1", "training.effective_batch_size=32")
BELOW_THE_LIMITS: dict[str, tuple[int, Callable[[Path, int], list[str]]]] = {
    "keys in an object of each of 100 rows": (
        1900,
        lambda folder, size: inspect_rows(folder, [PAIR | {"more": dict.fromkeys(map(str, range(size)), 0)}] * 100),
    ),
    "combining marks under NFC": (
        100_000,
        lambda folder, size: with_tokenizer(folder, {"normalizer": {"type": "NFC"}}, "\u0307\u0323" * (size // 2)),
    ),
    "sources": (200, sources),
    "answers to one prompt, in one step": (
        3000,
        lambda folder, size: train_rows(
            folder, [PAIR | {"chosen": str(number)} for number in range(size)], f"training.effective_batch_size={size}"
        ),
    ),
    "steps, each with a checkpoint": (
        300,
        lambda folder, size: train_rows(folder, [PAIR], f"training.max_steps={size}", "output.save_steps=1"),
    ),
    "private units, for one epoch": (3000, lambda folder, size: train_rows(folder, [PAIR] * size, *PRIVATE)),
}


def print_refusals() -> None:
    print("| input | exit status | seconds | message |\n|---|---|---|---|")
    for name, make in PAST_A_LIMIT.items():
        with tempfile.TemporaryDirectory() as folder:
            status, seconds, _, last = run(Path(folder), make(Path(folder)))
        print(f"| {name} | {status} | {seconds:.1f} | {last} |", flush=True)


def print_growth() -> None:
    print("| job | size | seconds | peak, MB | at ten times the size |\n|---|---|---|---|---|")
    for name, (size, make) in BELOW_THE_LIMITS.items():
        results = []
        for each in (size, 10 * size):
            with tempfile.TemporaryDirectory() as folder:
                status, seconds, peak, last = run(Path(folder), make(Path(folder), each))
            if status != 0:
                raise RuntimeError(f"{name}: {last}")
            results.append((seconds, peak))
        (seconds, peak), (later, higher) = results
        print(f"| {name} | {size} | {seconds:.1f} | {peak:.0f} | {later:.1f} s, {higher:.0f} MB |", flush=True)


def print_digest(model: str) -> None:
    settings = {"model.path": model, "data.train": product.OWN_ROWS, "data.max_rows": 1, "lora.rank": 1}
    summaries = []
    for _ in range(5):
        with tempfile.TemporaryDirectory() as folder:
            product.train(settings, Path(folder))
            summaries.append(product.summary_of(Path(folder)))
    digest, load = (statistics.median(each[key] for each in summaries) for key in ("digest_seconds", "load_seconds"))
    print(f"{model}: the digest takes {digest:.3f} s and loading {load:.3f} s, which is {digest / load:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark limits", description=__doc__)
    parser.add_argument("--only", choices=["refusals", "growth", "digest"])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="whose digest is timed")
    arguments = parser.parse_args()
    # Growth is first, because a child's peak starts at this process's, which making the large inputs raises.
    parts: dict[str, Callable[[], None]] = {
        "growth": print_growth,
        "refusals": print_refusals,
        "digest": lambda: print_digest(arguments.model),
    }
    for name, part in parts.items():
        if arguments.only in (None, name):
            part()
            print()


if __name__ == "__main__":
    main()
