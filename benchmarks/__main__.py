import argparse
import importlib
from pathlib import Path

SUITES = ("context", "peers", "scale", "schedules", "stalls", "wide")

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument(
    "suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)} (the default); or service"
)
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--rq-only", action="store_true", help="leave the other peers out")
parser.add_argument("--chart", type=Path, help="where to write the peers' chart, as SVG")
options = parser.parse_args()
for suite in options.suites or SUITES:
    importlib.import_module(f"benchmarks.{suite}").main(options)
