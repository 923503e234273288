"""A judge for configs/json-rounds.yaml: is an answer one JSON object with the expected keys and values?

It reads a line of JSON for each answer, and prints a score from 0 to 1 for each. A partly right answer gets partial
credit, so that a model which never passes still has something to learn. With --pass-only, a score is 0 or 1.
"""

import json
import sys
from typing import Any


def score(answer: str, expected: dict[str, Any]) -> float:
    text = answer.strip()
    try:
        found, end = json.JSONDecoder().raw_decode(text, text.index("{"))
    except ValueError:
        return 0
    stands_alone = text.startswith("{") and end == len(text)
    right_values = sum(str(found.get(key)).lower() == str(value).lower() for key, value in expected.items())
    return float(1 + stands_alone + (found.keys() == expected.keys()) + right_values / len(expected)) / 4


for line in sys.stdin:
    row = json.loads(line)
    points = score(row["answer"], row["columns"]["expected"])
    print(int(points == 1) if "--pass-only" in sys.argv else points)
