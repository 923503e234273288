"""oneDNN, which prefopt calls, beside MKL on each GEMM of a step of SmolLM2-135M's shape. Run nothing else."""

import argparse
import ctypes
import mmap
import time
from collections.abc import Callable, Iterator
from ctypes import c_char, c_float, c_int64
from functools import partial

import product
import workloads

LIBRARIES = product.ROOT / ".deps" / "last-env" / "lib"
# Whether each factor is transposed, the three sizes, and whether the product is added.
Gemm = tuple[bool, bool, int, int, int, bool]


def gemms_of_a_step(rows: int) -> Iterator[tuple[str, Gemm, int]]:
    """With how often each runs, the reference's pass included."""
    shape = workloads.SHAPES["135M"]
    hidden, inner, layers = shape["hidden_size"], shape["intermediate_size"], shape["num_hidden_layers"]
    keys = hidden // shape["num_attention_heads"] * shape["num_key_value_heads"]
    for name, count, length, inputs, outputs in [
        ("QKV", layers, rows, hidden, hidden + 2 * keys),
        ("output", layers, rows, hidden, hidden),
        ("gate and up", layers, rows, hidden, 2 * inner),
        ("down", layers, rows, inner, hidden),
        ("head", 1, rows // 2, hidden, shape["vocab_size"]),
    ]:
        yield f"{name}, forward", (False, True, length, outputs, inputs, False), 2 * count
        yield f"{name}, to the input", (False, False, length, inputs, outputs, False), count
        yield f"{name}, to the weight", (True, False, outputs, inputs, length, True), count


def filled(elements: int) -> ctypes.Array[c_float]:
    memory = mmap.mmap(-1, 4 * elements, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    memory.write(b"\x3c" * 4 * elements)
    return (c_float * elements).from_buffer(memory)


def calls_for(gemm: Gemm, onednn: ctypes.CDLL, mkl: ctypes.CDLL) -> list[Callable[[], object]]:
    flip_a, flip_b, m, n, k, adds = gemm
    a, b, c = filled(m * k), filled(k * n), filled(m * n)
    rest = [m, n, k, c_float(1), a, m if flip_a else k, b, k if flip_b else n, c_float(adds), c, n]
    wide = [c_int64(each) if isinstance(each, int) else each for each in rest]
    row_major, plain = 101, 111
    return [
        partial(onednn.dnnl_sgemm, *(c_char(b"T" if flip else b"N") for flip in (flip_a, flip_b)), *wide),
        partial(mkl.cblas_sgemm, row_major, plain + flip_a, plain + flip_b, *rest),
    ]


def seconds_of(calls: list[Callable[[], object]], budget: float) -> list[float]:
    """The mean of each, in turns, so that the machine's noise falls on all alike."""
    for call in calls:
        call()
    totals, rounds = [0.0] * len(calls), 0
    while sum(totals) < budget:
        for index, call in enumerate(calls):
            start = time.perf_counter()
            call()
            totals[index] += time.perf_counter() - start
        rounds += 1
    return [total / rounds for total in totals]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark gemm", description=__doc__)
    parser.add_argument("--rows", type=int, default=750, help="of a micro-batch")
    parser.add_argument("--seconds", type=float, default=2, help="for each shape")
    arguments = parser.parse_args()
    onednn, mkl = ctypes.CDLL(str(LIBRARIES / "libdnnl.so")), ctypes.CDLL(str(LIBRARIES / "libmkl_rt.so"))
    step = {"oneDNN": 0.0, "MKL": 0.0, "the faster for each": 0.0}
    print("| GEMM | oneDNN, GFLOP/s | MKL |\n|---|---|---|")
    for name, gemm, count in gemms_of_a_step(arguments.rows):
        times = seconds_of(calls_for(gemm, onednn, mkl), arguments.seconds)
        print(f"| {name} | {' | '.join(f'{2e-9 * gemm[2] * gemm[3] * gemm[4] / each:.0f}' for each in times)} |")
        for choice, seconds in zip(step, [*times, min(times)], strict=True):
            step[choice] += count * seconds
    print("\na micro-batch's GEMMs: " + ", ".join(f"{choice} {seconds:.2f} s" for choice, seconds in step.items()))
    print(workloads.describe_processor())


if __name__ == "__main__":
    main()
