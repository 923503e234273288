"""Links the tensor tests against one faulty source file at a time. The checkout and its build stay as they are."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from units import ROOT, read_units

LOOP = "lib/train/trainer.cpp"
FAULTS = {
    "clipping per answer": (
        LOOP,
        "const StreamTensors stream = load(batch, step);",
        """const StreamTensors stream = load(batch, step);
        if (dp_sgd_) {
          const at::Tensor leaf = decoder_.forward(stream).predictions().requires_grad_();
          const at::Tensor sums = TokenScores(leaf, stream).sums(), table = sums.detach().requires_grad_();
          objective_.loss_of_sums(table, stream).loss.backward(stream.weights);
          for (int64_t column = 0; column < table.size(1); ++column) {
            const at::Tensor part = table.grad().mul(0);
            part.select(1, column).copy_(table.grad().select(1, column));
            sums.backward(part, true);
            decoder_.backward(stream, decoder_.forward(stream), leaf.grad());
            leaf.grad().zero_();
            dp_sgd_->clip(batch);
          }
          continue;
        }""",
    ),
    "noise per micro-batch": (
        LOOP,
        "if (dp_sgd_) dp_sgd_->clip(batch);",
        """if (dp_sgd_) dp_sgd_->clip(batch);
        const int64_t index = &batch - share.batches.data();
        if (dp_sgd_ && index > 0) dp_sgd_->add_noise(step.number + (index << 32));""",
    ),
    "dividing by the drawn size": (
        "lib/train/dp_sgd.cpp",
        "std::vector<int64_t> costs;",
        """std::vector<int64_t> costs;
        const_cast<double&>(weight_) = ratio(1, std::max<int64_t>(std::ssize(units), 1));""",
    ),
    "shuffling": (
        "lib/train/privacy/poisson_sampler.cpp",
        "return drawn;",
        """std::vector<int64_t> order(units);
        std::iota(order.begin(), order.end(), 0);
        std::ranges::shuffle(order, std::mt19937_64(words[0]));
        drawn.clear();
        for (int64_t place = 0; place < units; ++place) drawn.emplace_back(place * steps / units, order[place]);
        return drawn;""",
    ),
}


def build_faulty(build: Path, fault: tuple[str, str, str], scratch: Path) -> Path:
    name, right, wrong = fault
    source = (ROOT / name).read_text()
    if source.count(right) != 1:
        sys.exit(f"{name} no longer has one `{right}`; bring this fault up to date")
    unit = next(unit for unit in read_units(build) if ROOT / name in unit.sources)
    texts = (source.replace(right, wrong) if path == ROOT / name else path.read_text() for path in unit.sources)
    (scratch / "faulty.cpp").write_text("#include <numeric>\n#include <random>\n" + "".join(texts))
    ninja = ROOT / ".deps" / "last-env" / "bin" / "ninja"
    link = subprocess.check_output([ninja, "-t", "commands", "-s", "tests/tensor_tests"], cwd=build, text=True)
    # An object comes before the library's member with the same symbols.
    for command in (
        re.sub(r" -o .*", f" -o '{scratch}/faulty.o' -c '{scratch}/faulty.cpp'", unit.command),
        re.sub(r"-Wl,--dependency-file=\S+", "", link).replace(
            "-o tests/tensor_tests", f"'{scratch}/faulty.o' -o '{scratch}/tests'"
        ),
    ):
        subprocess.run(command, shell=True, cwd=build, check=True)
    return scratch / "tests"


def first_failure(program: Path) -> str | None:
    command = [str(program), "[private step]", "--abort", "--order", "decl"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    found = re.search(r"^-{79}\n(.*?)\n-{79}$", done.stdout, re.MULTILINE | re.DOTALL)
    return " ".join(found[1].split()) if done.returncode != 0 and found else None


def main() -> None:
    build = Path(sys.argv[1]).resolve()
    if failure := first_failure(build / "tests" / "tensor_tests"):
        sys.exit(f'"{failure}" fails with no fault planted')
    unnoticed = False
    for name, fault in FAULTS.items():
        with tempfile.TemporaryDirectory() as scratch:
            failure = first_failure(build_faulty(build, fault, Path(scratch)))
        print(f"{name}: " + (f'fails "{failure}"' if failure else "NOT NOTICED"), flush=True)
        unnoticed |= failure is None
    sys.exit(unnoticed)


if __name__ == "__main__":
    main()
