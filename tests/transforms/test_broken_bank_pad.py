"""Breaks bank-pad on purpose, to show that the properties' kernels and `--check` would notice."""

from random import Random

import pytest

from helpers.running import kernel_after
from helpers.strategies import tiles
from soak.faults import BANK_PAD_FAULTS
from vyreir.diagnostics import VyreError


@pytest.mark.parametrize("damage", BANK_PAD_FAULTS)
def test_the_damage_is_caught(damage):
    pipeline = "bank-pad{strategy=pad}"
    with pytest.MonkeyPatch.context() as patch:
        damage(patch)
        with pytest.raises(VyreError, match="check failed: 'bank-pad'"):
            for seed in range(20):
                kernel_after(text := tiles(Random(seed)), pipeline)
    # The fault was the damage, and not the kernel.
    kernel_after(text, pipeline)
