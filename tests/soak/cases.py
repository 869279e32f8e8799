"""One kernel of the soak and all that is done to it, made from a seed or read from a file."""

import json
from random import Random
from typing import NamedTuple

from helpers.shaping import give_shapes
from helpers.strategies import anything, kernel_of
from vyreir.execution.check import _RECIPES
from vyreir.syntax.printer import print_kernel
from vyreir.transforms.registry import PASSES

# One kernel in so many takes each of these, since they cost more than all the rest together.
# `optimize-memory` only repeats the other rewrites, and the analyses only attach attributes.
ONE_IN = {
    "optimize-memory": 16,
    **{name: 16 for name in PASSES if name.startswith("analyze-")},
    "vyre": 4,
    "descriptor": 1,
    "mlir": 25,
    "cuda": 50,
    "mlir-opt": 25,
    "g++": 50,
}
FORMAT_LEGS = [name for name in ONE_IN if name not in PASSES]

# Through a cache, few of these small kernels would be worth a tile.
_AS_WRITTEN_PERCENT = {"shared-promote": 90, "const-promote": 50, "optimize-memory": 50}
_AS_WRITTEN_PERCENT |= {"bank-pad": 25, "vec-pack": 25}
_BANK_PAD_OPTIONS = ["", "", "", "strategy=pad", "strategy=swizzle", "banks=16"]


class Case(NamedTuple):
    seed: int
    target: str
    recipe: int
    """Which of the launches of `--check` it runs on."""
    pipeline: list[str]
    legs: list[str]
    """What the kernel goes through after the pipeline."""
    text: str
    is_shaped: bool = False
    """The text is flat, and is still to be given shapes."""

    def kernel(self):
        kernel = kernel_of(self.text)
        return give_shapes(kernel, Random(self.seed)) if self.is_shaped else kernel

    def spelled_out(self):
        return self._replace(text=print_kernel(self.kernel()), is_shaped=False)

    def saved(self, why):
        """A `.vyre` file, whose first comments say what fails."""
        fields = self.spelled_out()._asdict()
        text = fields.pop("text")
        command = f"vyre-opt --target {self.target} -p '{','.join(self.pipeline)}' FILE"
        lines = [json.dumps(fields), *[command] * bool(self.pipeline), *why.splitlines()]
        return "".join(f"// {line}\n" for line in lines) + text

    @classmethod
    def read(cls, text):
        return cls(**json.loads(text.partition("\n")[0].removeprefix("//")), text=text)


def case_of(seed, everything=False):
    random = Random(seed)
    text = anything(random)

    def taken(names):
        return [name for name in names if random.randrange(ONE_IN.get(name, 1)) == 0 or everything]

    passes = taken(PASSES)
    random.shuffle(passes)
    legs, target = taken(FORMAT_LEGS), random.choice([*["sm_90"] * 4, "sm_75", "gfx942"])
    if "vyre.mma" in text or {"cuda", "g++"} & {*legs}:
        target = "sm_90"
    if "g++" in legs:
        # Tiles are read where they were not written, and only the interpreters give zero there.
        text = text.replace("shared read_write", "shared read_write {starts_zero}")
    recipes = [n for n, each in enumerate(_RECIPES) if each.buffers == "aliased"]
    if text.count("may_alias") < 2 or random.randrange(2):
        # The plain interpreter's time goes with the size of the grid.
        weights = [1 if each.grid in ("larger", "odd") else 4 for each in _RECIPES]
        recipes = random.choices(range(len(_RECIPES)), weights)
    pipeline = [_with_options(name, random) for name in passes]
    return Case(seed, target, recipes[0], pipeline, legs, text, random.random() < 0.3)


def _with_options(name, random):
    options = [random.choice(_BANK_PAD_OPTIONS)] if name == "bank-pad" else []
    if random.randrange(100) < _AS_WRITTEN_PERCENT.get(name, 0):
        options.append("as_written=true")
    return f"{name}{{{' '.join(options).strip()}}}".removesuffix("{}")
