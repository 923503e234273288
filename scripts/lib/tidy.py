"""Runs clang-tidy on every unit of a build, but for those that have passed with the same content, headers and flags."""

import bisect
import functools
import hashlib
import itertools
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from units import INCLUDE, ROOT, Unit, read_units

SETTINGS = ROOT / ".clang-tidy"
# readability-duplicate-include forgets what it has seen at any change to a macro, as it must between two files.
SEPARATOR = "#undef PREFOPT_NEXT_FILE\n"


@functools.cache
def own_headers(path: Path) -> list[Path]:
    folders = (path.parent, ROOT / "lib", ROOT / "tests", ROOT)
    names = INCLUDE.findall(path.read_text())
    return sorted({folder / name for name in names for folder in folders if (folder / name).is_file()})


def with_headers(sources: list[Path]) -> list[Path]:
    found = list(sources)
    for file in found:
        found.extend(header for header in own_headers(file) if header not in found)
    return found


def forced_headers(command: str) -> list[Path]:
    """The project's headers that come before every source. Those of a precompiled header are read as text."""
    headers = [Path(word) for flag, word in itertools.pairwise(shlex.split(command)) if flag == "-include"]
    return [own for header in headers for own in (own_headers(header) if header.suffix == ".hxx" else [header])]


def clang_flags(command: str) -> list[str]:
    """GCC's command line, less its forced headers. The headers that GCC finds by itself are named."""
    compiler, *words = shlex.split(command)
    prefix = Path(compiler).parents[1]
    flags = [f"--gcc-toolchain={prefix}", f"-isystem{prefix}/include"]
    rest = iter(words)
    for word in rest:
        if word in ("-include", "-o", "-c"):
            next(rest)
        elif word not in ("-fopenmp", "-Winvalid-pch", "-Wno-dangling-reference"):
            flags.append(word)
    return flags


def find_faults(sources: list[Path], flags: list[str]) -> str | None:
    """Some checks see only the main file, so the sources are pasted into one, and not included by it."""
    texts = [source.read_text() + SEPARATOR for source in sources]
    first_lines = list(itertools.accumulate((text.count("\n") for text in texts), initial=0))

    def place_in_source(match: re.Match[str]) -> str:
        index = min(bisect.bisect_left(first_lines, int(match[1])), len(sources)) - 1
        return f"{sources[index]}:{int(match[1]) - first_lines[index]}"

    with tempfile.TemporaryDirectory() as scratch:
        joined = Path(scratch) / "joined.cpp"
        joined.write_text("".join(texts))
        main_file = joined if len(sources) > 1 else sources[0]
        command = ["clang-tidy", "--quiet", f"--config-file={SETTINGS}", str(main_file), "--"]
        done = subprocess.run(
            [*command, f"-iquote{sources[0].parent}", *flags], capture_output=True, text=True, check=False
        )
    if done.returncode == 0:
        return None
    return re.sub(rf"{re.escape(str(joined))}:(\d+)", place_in_source, done.stdout or done.stderr)


def check(unit: Unit, toolchain: bytes, cache: Path) -> bool:
    forced = forced_headers(unit.command)
    flags = clang_flags(unit.command) + [f"-include{header}" for header in forced]
    digest = hashlib.sha256(toolchain + " ".join(flags).replace(str(ROOT), "").encode())
    for path in [*with_headers(unit.sources + forced), SETTINGS]:
        digest.update(str(path.relative_to(ROOT)).encode() + path.read_bytes())
    passed = cache / digest.hexdigest()
    if passed.exists():
        return True
    faults = find_faults(unit.sources, flags)
    if faults is None:
        passed.touch()
    else:
        print(faults, flush=True)
    return faults is None


def main() -> None:
    build, cache = map(Path, sys.argv[1:])
    cache.mkdir(parents=True, exist_ok=True)
    packages = sorted(
        path.name for name in ("env", "lint") for path in (ROOT / ".deps" / name / "conda-meta").glob("*.json")
    )
    # The largest first, so that the cores finish together.
    units = sorted(read_units(build), key=lambda unit: -len(unit.sources))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(functools.partial(check, toolchain=" ".join(packages).encode(), cache=cache), units))
    files = sum(len(unit.sources) for unit in units)
    print(f"clang-tidy: {results.count(False)} of {len(units)} units, made of {files} files, have findings")
    sys.exit(not units or not all(results))


if __name__ == "__main__":
    main()
