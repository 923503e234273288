"""The translation units of a build, each with the project's sources that it is made of."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
INCLUDE = re.compile(r'^#include "(.+)"', re.MULTILINE)


@dataclass
class Unit:
    command: str
    sources: list[Path]  # a folder's, or a single one


def read_units(build: Path) -> list[Unit]:
    units = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file = Path(entry["file"])
        if file.parent.name == "Unity":
            units.append(Unit(entry["command"], [Path(name) for name in INCLUDE.findall(file.read_text())]))
        elif file.suffix == ".cpp":
            units.append(Unit(entry["command"], [file]))
    return units
