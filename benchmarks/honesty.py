"""How often each interval, rate and promise that twinlens states holds on other images.

    python benchmarks/honesty.py DATA RUNS [PART ...] [--seed 0]

DATA holds the sets. RUNS gets their fits, unless it has them, and each part's claims as JSON.
"""

import argparse
import importlib
import json
import statistics
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path

from claims import Bench, Claim
from processes import print_table

PARTS = "estimates", "missing", "promises", "patches", "changes"


def row(claims: list[Claim]) -> list[str]:
    def percent(field: str, middle=statistics.fmean) -> str:
        known = [value for each in claims if (value := getattr(each, field)) is not None]
        return f"{100 * middle(known):.1f}" if known else ""

    made = [each.held for each in claims if each.held is not None]
    held = f"{sum(made)} of {len(made)} ({sum(made) / len(made):.0%})" if made else ""
    figures = percent("stated"), percent("found"), percent("width", statistics.median)
    return [held, str(len(claims) - len(made) or ""), *figures]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("parts", nargs="*", default=PARTS, help=", ".join(PARTS))
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    bench = Bench(given.data.resolve(), given.runs.resolve(), given.seed)
    bench.runs.mkdir(parents=True, exist_ok=True)
    for part in given.parts:
        claims = list(importlib.import_module(f"claims.{part}").claims(bench))
        (bench.runs / f"{part}-{given.seed}.json").write_text(json.dumps([*map(asdict, claims)]))
        grouped = defaultdict(lambda: defaultdict(list))
        for each in claims:
            grouped[each.what][each.where].append(each)
        rows = []
        for what, places in grouped.items():
            rows.append([what, "All", *row([each for own in places.values() for each in own])])
            rows += [["", where, *row(own)] for where, own in places.items() if len(places) > 1]
        print_table(["Claim", "On", "Held", "Declined", "Stated", "Found", "Median width"], rows)


if __name__ == "__main__":
    main()
