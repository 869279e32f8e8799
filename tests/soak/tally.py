"""What a soak has done so far, as counts that add up."""

import os
import time
from collections import Counter
from contextlib import contextmanager

from soak.cases import FORMAT_LEGS
from vyreir.transforms.registry import PASSES


class Tally(Counter):
    """A key is a tuple, such as `("fired", "cse")` or `("skipped", "g++", why)`."""

    @contextmanager
    def timing(self, what):
        start = _cpu_seconds()
        try:
            yield
        finally:
            self["seconds", what] += _cpu_seconds() - start

    def of(self, kind):
        return {key[1:]: count for key, count in self.most_common() if key[0] == kind}

    def progress(self):
        kernels, seconds = self["kernels",], sum(self.of("seconds").values())
        failed, each = sum(self.of("failed").values()), 1000 * seconds / max(kernels, 1)
        return f"{kernels:,} kernels, {failed} failed, {seconds:,.0f} s of CPU ({each:.0f} ms each)"

    def report(self):
        lines = [self.progress(), "", f"{'pass':<24}{'ran':>8}{'fired':>8}{'share':>8}"]
        for name in PASSES:
            ran, fired = self["ran", name], self["fired", name]
            lines.append(f"{name:<24}{ran:>8}{fired:>8}{fired / max(ran, 1):>8.1%}")
        lines += ["", f"{'check':<24}{'agreed':>8}{'skipped':>8}{'failed':>8}{'CPU s':>8}"]
        skipped = self.of("skipped")
        for leg in ("launch", "passes", "plain interpreter", "engine", *FORMAT_LEGS):
            left = sum(count for key, count in skipped.items() if key[0] == leg)
            figures = self["agreed", leg], left, self["failed", leg], round(self["seconds", leg])
            lines.append(f"{leg:<24}" + "".join(f"{each:>8}" for each in figures))
        lines += ["", "kernels with"]
        lines += [f"{count:>8}  {what}" for (what,), count in self.of("with").items()]
        lines += ["", "skipped"]
        by_leg = sorted(skipped.items(), key=lambda each: each[0][0])
        return "\n".join([*lines, *(f"{n:>8}  {leg}: {why}" for (leg, why), n in by_leg), ""])


def _cpu_seconds():
    return time.process_time() + sum(os.times()[2:4])
