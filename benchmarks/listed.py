"""
A list of kernels to measure, in TOML. Paths are relative to the list, and nvcc must take each file.

    [[kernel]]
    path = "transpose.cu"
    name = "transpose"
    flags = "--block 32,8 --grid 2,2 --arg n=64"            # As for vyre-audit.
    timed = { grid = [256, 256], args = ["f32", "f32", 8192] }  # For gpu/. A type is a buffer.
"""

import argparse
import shutil
import tomllib
from pathlib import Path
from typing import NamedTuple

from vyreir.formats.options import ReadOptions, launch_dims


class Kernel(NamedTuple):
    name: str
    copy: Path
    flags: list[str]


def entries(path):
    listed = tomllib.loads(path.read_text())["kernel"]
    return [each | {"path": (path.parent / each["path"]).resolve()} for each in listed]


def prepared(entry, scratch):
    """A copy, which may be patched."""
    flags = ["--kernel", entry["name"], *entry["flags"].split(), f"-I{entry['path'].parent}"]
    return Kernel(entry["name"], Path(shutil.copy(entry["path"], scratch)), flags)


def options_of(flags, target):
    def dims(text):
        return launch_dims([int(each) for each in text.split(",")])

    parser = argparse.ArgumentParser()
    add = parser.add_argument
    add("--kernel"), add("--block", type=dims), add("--grid", type=dims)
    add("--shared-bytes", type=int), add("-I", dest="include_dirs", action="append")
    add("-D", dest="defines", action="append", default=[])
    add("--arg", dest="args", action="append", default=[], type=lambda text: text.split("="))
    given = vars(parser.parse_args(flags))
    return ReadOptions(**given | {"args": dict(given["args"]), "target": target})
