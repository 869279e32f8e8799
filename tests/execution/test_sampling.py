"""Launches that are too long to follow: their totals, their edges, and what is still exact."""

from collections import Counter
from math import prod
from random import Random

import numpy as np
import pytest

from helpers.audited import facts_of
from helpers.running import SM_90
from helpers.strategies import kernel_of, ranges, tiles
from helpers.support import program
from helpers.wild import wild
from oracles import launches
from vyreir.diagnostics import Source
from vyreir.execution import tracer
from vyreir.execution.dataless import Addressing
from vyreir.execution.dependence import Dependence
from vyreir.execution.footprint import footprint
from vyreir.execution.sampling import budget, sampler
from vyreir.execution.sampling.sampler import sampled_trace
from vyreir.execution.sampling.strata import blindly, candidates, choose

LAUNCHES = launches.launches(seed=0, scale=0.2)


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    """Most of the time would go to finding out that a loop is too long."""
    monkeypatch.setattr(tracer, "_EXACT_WORK", 5_000)


@pytest.fixture(scope="module")
def truths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("launches")
    counts = launches.counted(LAUNCHES.values(), program("g++"), folder)
    return dict(zip(LAUNCHES, counts, strict=True))


def facts_for(body, grid=(1, 1, 1), block=(32, 1, 1)):
    text = f"""__global__ void k(float* g) {{
      __shared__ volatile float s[2048];
      int t = threadIdx.x, bx = blockIdx.x, by = blockIdx.y, bz = blockIdx.z;
      {body}
    }}"""
    return facts_of(Source("k.cu", text), grid=grid, block=block)


def sites_of(*args):
    return list(facts_for(*args).trace.sites.values())


@pytest.mark.parametrize("kind", LAUNCHES)
def test_totals_are_within_two_percent_of_a_full_count(kind, truths):
    sites = launches.traced(LAUNCHES[kind])
    assert {site.certainty for site in sites} == {"sampled"}
    assert max(map(launches.error, sites, truths[kind])) < 0.02


@pytest.mark.parametrize("kind", LAUNCHES)
def test_a_quick_sample_is_near_a_full_count(kind, truths):
    sites = launches.traced(LAUNCHES[kind], is_quick=True)
    assert max(map(launches.error, sites, truths[kind])) < 0.05


@pytest.mark.parametrize(
    ("grid", "where", "workgroups"),
    [
        ((2**31 - 1, 1, 1), "bx == 0", 1),
        ((2**31 - 1, 1, 1), "bx == gridDim.x - 1", 1),
        ((5000, 3000, 1), "bx == 4999 && by == 0", 1),
        ((5000, 3000, 1), "bx == 0 && by == 2999", 1),
        ((5000, 3000, 1), "bx == 4999", 3000),
        ((500, 300, 200), "bx == 499 && by == 0 && bz == 199", 1),
        ((500, 300, 200), "bx == 0 && bz == 199", 300),
        ((500, 300, 200), "by == 299", 100_000),
    ],
)
def test_each_corner_edge_and_face_has_its_true_weight(grid, where, workgroups):
    """No survey looks at the two lanes that conflict."""
    [site] = sites_of(f"s[{where} && t == 7 ? 40 : t] = 1;", grid)
    assert (site.certainty, site.counts.ways) == ("sampled", 2)
    assert (site.counts.requests, site.counts.wavefronts) == (prod(grid), prod(grid) + workgroups)


@pytest.mark.parametrize("style", launches.STYLES)
@pytest.mark.parametrize("trip", [0, 999_999])
def test_so_has_the_first_and_the_last_trip_of_the_last_workgroup(style, trip):
    loop = launches.STYLES[style].format("i", 1_000_000, 0, 1)
    store = f"s[i == {trip} && bx == 9999 && t == 7 ? 40 : t] = 1;"
    [site] = sites_of(loop.replace("@", store), (10_000, 1, 1))
    assert (site.counts.requests, site.counts.wavefronts) == (10**10, 10**10 + 1)


def test_a_survey_finds_a_conflict_away_from_the_edges():
    [in_grid] = sites_of("s[t * (bx == 77 && by == 31 ? 32 : 1)] = 1;", (128, 128, 1))
    [in_loop] = sites_of("for (int i = 0; i < 9000; i++) s[t * (i == 4321 ? 32 : 1)] = 1;")
    assert (in_grid.counts.wavefronts, in_loop.counts.wavefronts) == (128 * 128 + 31, 9000 + 31)


def test_an_access_that_no_skipped_trip_or_workgroup_changes_is_exact():
    body = """for (int i = 0; i < 100000; i++) {
      g[i * 64 + bx + t] = 1;
      __syncthreads();
      for (int j = 0; j < 20; j++) s[t * 2 + j] = 1;
    }"""
    trace = facts_for(body, (9000, 1, 1), (64, 1, 1)).trace
    store, shared = trace.sites.values()
    assert (store.certainty, shared.certainty) == ("sampled", "exact")
    assert (trace.barriers, shared.counts.wavefronts) == (9000 * 10**5 * 2, 9000 * 10**5 * 80)


@pytest.mark.parametrize(
    ("loop", "requests", "end"),
    [
        ("while (p < 3000000) { g[p] = 1; p += 3; }", 10**6, 3 * 10**6),
        (
            "for (int i = 0; i < 1000; i++) for (int j = 0; j < 700; j++) g[p++] = 1;",
            700_000,
            700_000,
        ),
        (
            "for (int i = 0; i < 2000000; i++) { if (i == 54321) break; g[p++] = 1; }",
            54_321,
            54_321,
        ),
        (
            "for (unsigned i = 4000000000u; i > 0; i -= 4000) { g[p] = 1; p += 2; }",
            10**6,
            2 * 10**6,
        ),
        ("do { g[p] = 1; p += 1000; } while (p < 2100000000);", 2_100_000, 2_100_000_000),
        ("for (float f = 0; f < 50000; f += 0.5f) g[p++] = 1;", 100_000, 100_000),
    ],
)
def test_a_loop_is_entered_at_any_trip_and_left_with_its_results(loop, requests, end):
    inside, after = sites_of(f"int p = 0; {loop} g[p] = 2;")
    assert inside.counts.requests == requests
    assert [int(visit.indices.max()) for visit in after.visits] == [end]


def test_threads_that_return_from_a_long_loop_do_not_come_out_of_it():
    body = (
        "for (int i = 0; i < 90000; i++) { g[i] = 1; if (i == 10000 * t + 17) return; } g[t] = 2;"
    )
    inside, after = sites_of(body)
    assert inside.counts.requests == 90_000
    assert after.requests.indices.tolist() == [[-1] * 9 + list(range(1, 24))]


def test_a_value_that_is_no_induction_stays_in_its_range():
    body = "int at = 0; for (int i = 0; i < 90000; i++) { s[at + t] = 1; if (++at == 100) at = 0; }"
    [site] = sites_of(body)
    assert (site.counts.requests, site.requests.indices.max()) == (90_000, 99 + 31)


def test_a_loop_whose_end_cannot_be_foreseen_is_cut_short_and_says_so():
    [site] = sites_of("for (unsigned x = 1; x != 0; x = x * 69069 + 2) s[t] = 1;")
    assert site.certainty == "sampled"
    assert 64 < site.counts.requests < 10_000


@pytest.mark.parametrize("outer", [1, 5000])
def test_trips_that_an_unrolled_loop_treats_apart_have_their_true_weights(outer):
    body = f"for (int j = 0; j < {outer}; j++) for (int i = 0; i < 100002; i++) g[i + j + t] = 1;"
    [site], weights = sites_of(body), Counter()
    for visit in site.visits:
        weights[visit.trips[-1] % 4 if visit.trips[-1] else "first"] += visit.weights.sum() / outer
    assert weights == pytest.approx({"first": 1, 0: 25_000, 1: 25_001, 2: 25_000, 3: 25_000})


@pytest.mark.parametrize(
    ("loops", "index", "elements", "sectors"),
    [
        ("for (int i = 0; i < 8000; i++)", "(bx * 32 + t) * 8000 + i", 32 * 8000, 32 * 1000),
        ("for (int i = 0; i < 8000; i++)", "i * 4096 + bx * 32 + t", 32 * 8000, 4 * 8000),
        ("for (int i = 8000; i > 0; i--)", "bx * 8 + i + t", 8031, 1004),
        ("for (int i = 0; i < 8000; i++)", "bx * 32 + t + (i < 0)", 32, 4),
        ("for (int i = 0; i < 9000; i++) if (i % 3 == 0)", "i * 64 + t", 32 * 3000, 4 * 3000),
        (
            "for (int i = 0; i < 900; i++) for (int j = 0; j < 8; j++)",
            "i * 256 + j * 32 + t",
            900 * 256,
            900 * 32,
        ),
        ("for (int i = 0; i < 900; i++) for (int j = 0; j < 800; j++)", "j * 32 + t", 25_600, 3200),
        (
            "for (int i = 0; i < 900; i++) for (int j = 0; j < 800; j++)",
            "(i * 800 + j) * 32 + t",
            720_000 * 32,
            720_000 * 4,
        ),
    ],
)
def test_a_workgroups_footprint_includes_the_skipped_trips(loops, index, elements, sectors):
    sites = sites_of(f"{loops} g[{index}] = 1;", (5000, 1, 1))
    found = footprint(sites, 1).most, footprint(sites, 8).total / 5000
    assert found == pytest.approx((elements, sectors), rel=0.02)


@pytest.mark.filterwarnings("error")
def test_the_footprint_of_matrices_in_a_sampled_loop():
    text = """#include <mma.h>
    using namespace nvcuda::wmma;
    __global__ void k(half* g, float* out) {
      fragment<matrix_a, 16, 16, 16, half, row_major> a;
      for (int i = 0; i < 50000; i++) load_matrix_sync(a, g + i * 256, 16);
      out[0] = a.x[0];
    }"""
    site, _ = facts_of(Source("k.cu", text), block=(32, 1, 1)).trace.sites.values()
    assert site.sampled and footprint([site], 16).most == pytest.approx(50000 * 16, rel=0.02)


def test_an_inner_loop_is_repeated_only_while_all_that_it_reads_stays_the_same():
    inner = "for (int j = 0; j < 2; j++) { s[t * stride + j] = 1; __syncthreads(); }"
    trace = facts_for(f"for (int i = 0; i < 9; i++) {{ int stride = 1 + i / 3; {inner} }}").trace
    [site] = trace.sites.values()
    assert [visit.trips for visit in site.visits] == [(i, j) for i in range(9) for j in range(2)]
    assert len({id(visit.indices) for visit in site.visits}) == 3 * 2
    assert (site.counts.wavefronts, trace.barriers) == (6 * (1 + 2 + 1), 18)


def test_a_kernel_with_another_layout_can_take_the_same_sample():
    body = "for (int i = 0; i < 50000; i++) if (i % 7 < bx % 5) s[{}] = 1;"
    before = facts_for(body.format("(i + t) % 999"), (9000, 1, 1))
    after = facts_for(body.format("(i + t) % 999 + (i + t) % 999 / 32"), (9000, 1, 1))
    after.sampled_like = before.trace
    [old], [new] = before.trace.sites.values(), after.trace.sites.values()
    assert np.array_equal(
        old.requests.indices + (old.requests.indices // 32).clip(0), new.requests.indices
    )
    assert np.array_equal(old.requests.weights, new.requests.weights)


def test_whatever_a_sample_calls_exact_is_exact(monkeypatch):
    monkeypatch.setattr(tracer, "_EXACT_WORK", 100_000)
    seen = Counter()
    for seed in range(100, 130):
        monkeypatch.setattr(budget, "_FEW_TRIPS", 1)
        monkeypatch.setattr(
            sampler, "THOROUGH", budget.THOROUGH._replace(trips=1 + (seed % 4 == 0))
        )
        random = Random(seed)
        kernel = kernel_of([lambda r: wild(r, bounded=True), tiles, ranges][seed % 3](random))
        whole = tracer.trace(kernel, SM_90)
        sample = sampled_trace(Addressing(kernel, Dependence(kernel)), SM_90, None)
        for access, site in sample.sites.items():
            seen[site.certainty] += 1
            if site.certainty == "exact":
                assert site.counts == whole.sites[access].counts, seed
    assert seen["exact"] > 15
    assert seen["sampled"] > 0


def test_weights_add_up_whatever_the_sizes():
    random, noise = Random(0), np.random.default_rng(0)
    for _ in range(150):
        extents = [random.choice([1, 2, 3, 7, 1000, 2**32 - 1]) for _ in range(3)]
        wanted, period = random.choice([1, 2, 3, 9, 40]), random.choice([1, 4])
        among = candidates(extents, random.choice([1, 50, 600]), random.choice([1, 2]), period)
        size = len(among.numbers)
        keys = [noise.integers(0, each, size) for each in (2, 30)]
        total = random.choice([wanted + 1, 1000, 2**64 - 1])
        for whole, (numbers, weights) in (
            (prod(extents), choose(among, keys, noise.random(size), wanted)),
            (total, blindly(total, wanted, period, random.randrange(99))),
        ):
            assert numbers.tolist() == sorted(set(numbers.tolist()))
            assert len(numbers) <= wanted
            assert 0 <= numbers[0] <= numbers[-1] < whole
            assert weights.min() >= 1
            assert weights.sum() == pytest.approx(whole, rel=1e-12)
