"""The least that lit needs. Copy it beside your kernels, and run `lit` on their folder."""

import os

import lit.formats

config = globals()["config"]
config.name = "my-kernels"
config.test_format = lit.formats.ShTest()
config.suffixes = [".vyre", ".mlir", ".cu"]
config.environment["PATH"] = os.environ["PATH"]
# The Python filecheck. To use LLVM's, write its name here, such as "FileCheck-22".
config.substitutions.append((r"\bFileCheck\b", "filecheck"))
