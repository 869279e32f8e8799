import numpy as np
import pytest

from helpers.audited import facts_of, kernel_text
from vyreir.hardware.requests import IDLE, bank_cost
from vyreir.hardware.targets import TARGETS
from vyreir.hardware.turns import bank_groups
from vyreir.transforms.bank_pad.analysis import Conflict, analyze_bank_conflict
from vyreir.transforms.bank_pad.plan import plan_layouts


def report(*indices, target="sm_90", **options):
    facts = facts_of(kernel_text(*indices, space="shared", **options), target)
    return analyze_bank_conflict(facts, plan_layouts(facts))


@pytest.mark.parametrize(
    ("index", "options", "verdict", "severity", "wavefronts", "ideal"),
    [
        ("x", {}, "NoConflict", None, 1, 1),
        ("x * 33", {}, "NoConflict", None, 1, 1),
        ("x // 2", {}, "NoConflict", None, 1, 1),
        ("7", {}, "BroadcastSafe", None, 1, 1),
        ("7", {"when": "x == 3"}, "NoConflict", None, 1, 1),
        ("7", {"op": "atomic"}, Conflict(32), "critical", 32, 1),
        ("x * 4", {}, Conflict(4), "mild", 4, 1),
        ("x * 32", {"when": "x < 5"}, Conflict(5), "severe", 5, 1),
        ("x * 32", {"when": "x < 15"}, Conflict(15), "severe", 15, 1),
        ("x << 4", {"op": "store"}, Conflict(16), "critical", 16, 1),
        ("x * 32", {"length": 96}, Conflict(3), "mild", 3, 1),
        ("x * 32", {"type": "f16", "element": "f16"}, Conflict(16), "critical", 16, 1),
        ("x * 4", {"type": "vector<4xf32>"}, "NoConflict", None, 4, 4),
        ("x * 8", {"type": "vector<4xf32>"}, Conflict(2), "mild", 8, 4),
        ("x * 17 + y", {"block": "16, 16, 1"}, Conflict(2), "mild", 16, 8),
        ("x * 2", {"grid": "10, 1, 1"}, Conflict(2), "mild", 20, 10),
        ("x * 32", {"target": "gfx950", "block": "64, 1, 1"}, Conflict(32), "critical", 32, 1),
        ("x * 32", {"when": "x < 0"}, "NoConflict", None, 0, 0),
    ],
)
def test_verdicts(index, options, verdict, severity, wavefronts, ideal):
    (site,) = report(index, **options).sites
    assert (site.conflict, site.severity, site.certainty) == (verdict, severity, "exact")
    assert (site.wavefronts, site.ideal_wavefronts) == (wavefronts, ideal)
    assert site.way_count == getattr(verdict, "way_count", 1)
    assert len(site.colliding_lanes) == (site.way_count if severity else 0)


def test_the_lanes_that_collide_are_those_of_the_worst_warp():
    (site,) = report("x * (y * 7 + 1)", block="32, 2, 1").sites
    assert site.colliding_lanes == (0, 4, 8, 12, 16, 20, 24, 28)
    assert site.example[:3] == (0, 32, 64)


def test_an_index_from_data_has_no_verdict():
    (site,) = report("data[x]").sites
    assert (site.conflict, site.is_unknown, site.example) == ("Unknown", True, ())
    assert (site.certainty, site.depends_on) == ("data_dependent", "data loaded from 'data'")


def test_an_unknown_base_does_not_hide_a_conflict():
    (site,) = report("data[0] + x * 32").sites
    assert (site.conflict, site.certainty) == (Conflict(32), "data_dependent")


def test_the_layout_is_recounted_site_by_site():
    found = report("x", "x * 32", length=1024)
    (layout,) = found.layouts
    assert (layout.applies, layout.wavefronts, layout.fixed_wavefronts) == (True, 33, 2)
    assert [site.fixed_wavefronts for site in found.sites] == [1, 1]
    assert found.sites[1].fixed_example[:3] == (0, 132, 264)


def test_a_declined_layout_says_why():
    found = report("x * 32", length="?")
    assert not found.layouts[0].applies and "set at launch" in found.layouts[0].reason
    assert (found.layouts[0].wavefronts, found.layouts[0].fixed_wavefronts) == (32, 32)
    assert (found.sites[0].fixed_wavefronts, found.sites[0].fixed_example) == (None, ())


@pytest.mark.parametrize("name", ["sm_80", "gfx942", "gfx950", "gfx1100"])
def test_what_is_drawn_is_what_is_counted(name):
    target, random = TARGETS[name], np.random.default_rng(0)
    for width in (1, 4, 8, 16):
        for direction in ("load", "store", "atomic"):
            rows = random.integers(-1, 1 << random.integers(0, 9, (20, 1)), (20, target.lanes))
            rows = np.maximum(rows * width, IDLE)
            requests = [tuple(None if at == IDLE else at for at in row) for row in rows.tolist()]
            drawn = [
                sum(g.ways for g in bank_groups(target, direction, width, r)) for r in requests
            ]
            assert drawn == bank_cost(target, direction, width, rows).wavefronts.tolist()
