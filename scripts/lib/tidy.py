"""Runs clang-tidy on every file of a build, but for those that have passed with the same content, headers and flags."""

import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
INCLUDE = re.compile(rb'^#include "(.+)"', re.MULTILINE)


@functools.cache
def own_headers(path: Path) -> list[Path]:
    folders = (path.parent, ROOT / "lib", ROOT / "tests", ROOT)
    names = (name.decode() for name in INCLUDE.findall(path.read_bytes()))
    return [folder / name for name in names for folder in folders if (folder / name).is_file()]


def with_headers(path: Path) -> list[Path]:
    found = [path]
    for file in found:
        found.extend(header for header in own_headers(file) if header not in found)
    return found


def clang_flags(command: str) -> list[str]:
    """GCC's command line, less its precompiled header. The headers that GCC finds by itself are named."""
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


def check(entry: dict[str, str], toolchain: bytes, cache: Path) -> bool:
    source, flags = Path(entry["file"]), clang_flags(entry["command"])
    digest = hashlib.sha256(toolchain + " ".join(flags).replace(str(ROOT), "").encode())
    settings = [folder / ".clang-tidy" for folder in source.parents if folder.is_relative_to(ROOT)]
    for path in [*with_headers(source), *filter(Path.exists, settings)]:
        digest.update(str(path.relative_to(ROOT)).encode() + path.read_bytes())
    passed = cache / digest.hexdigest()
    if passed.exists():
        return True
    done = subprocess.run(["clang-tidy", "--quiet", source, "--", *flags], capture_output=True, text=True, check=False)
    if done.returncode == 0:
        passed.touch()
    else:
        print(done.stdout or done.stderr, flush=True)
    return done.returncode == 0


def main() -> None:
    build, cache = map(Path, sys.argv[1:])
    cache.mkdir(parents=True, exist_ok=True)
    packages = sorted(
        path.name for name in ("env", "lint") for path in (ROOT / ".deps" / name / "conda-meta").glob("*.json")
    )
    entries = [
        entry for entry in json.loads((build / "compile_commands.json").read_text()) if entry["file"].endswith(".cpp")
    ]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(functools.partial(check, toolchain=" ".join(packages).encode(), cache=cache), entries))
    print(f"clang-tidy: {results.count(False)} of {len(results)} files have findings")
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
