"""Makes this folder a program."""

import sys
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parent.parent)

from gpu.command import main

sys.exit(main(sys.argv[1:]))
