"""Makes this folder a program, which runs on the checkout that holds it."""

import sys
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path[:1] = map(str, (ROOT / "benchmarks", ROOT, ROOT / "tests"))
sys.exit(import_module("gpu.command").main(sys.argv[1:]))
