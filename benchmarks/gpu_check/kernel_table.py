"""Sums a trace of kernel_trace.cpp by kernel."""

import collections
import itertools
import re
import subprocess
from pathlib import Path

IDLE = "idle"
GEMM = "cuBLAS"
LONG_GAP_NANOSECONDS = 20_000


def short_name(name: str) -> str:
    """A kernel's name without its parameters and namespaces. LibTorch's templates keep what tells them apart."""
    if re.search(r"nvjet|xmma|splitKreduce|gemv|cutlass_\d+", name):
        return f"{GEMM} {name.removeprefix('void ')[:60]}"
    if "GemmUniversal" in name:
        return "CUTLASS grouped GEMM"
    name = re.sub(r"^void |\(anonymous namespace\)::|prefopt::cuda::|__nv_", "", name)
    if "at::native" in name:
        words = re.findall(r"\w*(?:Functor|[kK]ernel|Ops|Cat|[sS]ort|[tT]op[kK]|[sS]oftmax)\w*", name)
        return "LibTorch " + " ".join(list(dict.fromkeys(words))[:3])
    name = re.sub(r"\(\w+\)(?=\d)", "", name)
    return re.sub(r"\(.*" if name.count("<") < 3 else r"[<(].*", "", name)


def demangle(names: list[str]) -> list[str]:
    return subprocess.run(
        ["c++filt"], input="\n".join(names), capture_output=True, text=True, check=True
    ).stdout.splitlines()


def time_by_kernel(trace: Path, marker: str, periods: int) -> tuple[str, str]:
    """Returns a summary and a table of the last whole steps or passes. Each ends with a kernel named `marker`."""
    lines = (line.split("\t") for line in trace.read_text().splitlines())
    records = sorted((int(line[0]), int(line[1]), line[2]) for line in lines if len(line) == 3)
    marked = [at for at, record in enumerate(records) if marker in record[2]]
    ends = [at for at, following in itertools.pairwise([*marked, len(records) + 99]) if following - at > 9]
    records = records[ends[-periods - 1] : ends[-1]]
    names = sorted({name for _, _, name in records})
    labels = dict(zip(names, map(short_name, demangle(names)), strict=True))

    times: collections.Counter[str] = collections.Counter()
    calls: collections.Counter[str] = collections.Counter()
    waits: collections.Counter[str] = collections.Counter()
    reached, before = records[0][0], records[0][2]
    for start, end, name in records:
        times[labels[name]] += end - start
        calls[labels[name]] += 1
        times[IDLE] += max(start - reached, 0)
        if start - reached > LONG_GAP_NANOSECONDS:
            waits[f"{labels[before][:60]}, then {labels[name][:60]}"] += start - reached
        reached, before = max(reached, end), name
    span = reached - records[0][0]
    in_gemms = sum(time for label, time in times.items() if label.startswith(GEMM))
    summary = f"{len(records) // periods} launches, {in_gemms / span:.0%} in {GEMM}, {times[IDLE] / span:.0%} {IDLE}"
    table = [f"{span / periods / 1e6:.2f} ms, {summary}", f"{'share':>6}{'calls':>7}{'each, us':>10}  kernel"]
    for label, time in times.most_common(50):
        table.append(
            f"{time / span:6.1%}{calls[label] // periods:7d}{time / max(calls[label], 1) / 1e3:10.1f}  {label[:100]}"
        )
    table.append("idle in long gaps, by the kernels around them")
    table += [f"{time / span:6.1%}  {place}" for place, time in waits.most_common(10)]
    return summary, "\n".join(table)
