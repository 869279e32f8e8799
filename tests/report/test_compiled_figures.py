"""Reports rest on what the compiler makes of each access, and keep what was written beside it."""

import json

import pytest

from helpers.audited import audit, kernel_text
from helpers.commands import vyre
from helpers.support import DATA, EXAMPLES
from vyreir.report.html import render_html
from vyreir.report.model import Report
from vyreir.report.sarif import render_sarif
from vyreir.report.text import render_text


def run_of(stride, length=4, **options):
    return kernel_text(*(f"x * {stride} + {k}" for k in range(length)), **options)


def sites_in(report, analysis):
    return json.loads(report.to_json())["kernels"][0][analysis]["sites"]


def test_a_merged_run_is_paid_for_at_its_first_access():
    report = audit(run_of(4, space="shared"))
    first, *others = sites_in(report, "bank_conflict")
    assert first["compiled"] == {
        "requests": 1,
        "way_count": 1,
        "wavefronts": 4,
        "ideal_wavefronts": 4,
    }
    for site in (first, *others):
        assert (site["instruction"], site["way_count"], site["wavefronts"]) == ("load", 4, 4)
    for site in others:
        assert list(site["compiled"].values()) == [0, 1, 0, 0]
        assert site["merged_into"] == first["op_index"]
    assert report.kernels[0].bank_conflict.layouts == ()
    assert "k: clean; 4 wavefronts (16 as written) (modelled for sm_90," in render_text(report)
    assert Report.from_json(report.to_json()) == report


def test_an_access_that_is_left_alone_has_the_same_figures_twice():
    (site,) = sites_in(audit(kernel_text("x * 2", op="store")), "coalesce")
    assert site["compiled"] == {"requests": 1, "sectors": 8, "ideal_sectors": 4}
    assert (site["sectors"], site["instruction"], site["emitted"]) == (8, "store", None)


def test_a_conflict_is_graded_and_drawn_as_the_wide_access():
    report = audit(run_of(32, space="shared", length=4))
    (found,) = report.kernels[0].findings
    assert (found.severity, len(found.op_indices)) == ("severe", 4)
    assert found.message == "8-way bank conflict in the load from 'm' as a vector of 16 bytes"
    cost = "32 wavefronts where 4 would do (128 as written), in 1 request (4 as written)"
    assert found.cost.startswith(cost) and cost in render_sarif(report)
    text, page = render_text(report), render_html(report)
    assert "lanes 0-7 take 8 turns at bank 0" in text
    assert " fixed |  0  4  8 12 16 20 24 28\n" in text
    assert "Before, as a vector of 16 bytes: 32 wavefronts" in page
    assert "After bank-pad: 4 wavefronts" in page and page.count("does its work") == 3


def test_the_gate_follows_the_compiler_unless_told_not_to(tmp_path):
    path = tmp_path / "k.vyre"
    path.write_text(run_of(4, space="shared"))
    assert vyre("audit", path, "--fail-on=note").status == 0
    done = vyre("audit", path, "--fail-on=warning", "--as-written")
    assert done.status == 3 and "4-way bank conflict" in done.out
    assert "run: vyre-opt -p 'bank-pad{as_written=true}'" in done.out
    assert "16 wavefronts (modelled as written for sm_90," in done.out


def test_as_written_every_site_is_left_alone():
    (kernel,) = audit(EXAMPLES / "matmul.vyre", as_written=True).kernels
    assert kernel.as_written and all(site.as_compiled is site for site in kernel.sites.values())
    assert all(site.compiled.requests == site.requests for site in kernel.sites.values())


def test_no_merge_is_asked_for_that_the_compiler_makes():
    text = kernel_text("0", "1", "2", "3", space="shared")
    assert [each.code for each in audit(text, as_written=True).kernels[0].findings] == [
        "N-VEC-PACK"
    ]
    assert audit(text).kernels[0].findings == ()


def test_a_vector_that_the_cache_serves_no_faster_saves_only_instructions():
    (found,) = audit(kernel_text("0", "1", "2", "3")).kernels[0].findings
    assert (found.code, found.excess) == ("N-VEC-PACK", 0.75)
    assert "cache cycles 4 to 4, instructions 4 to 1" in found.fix.summary


@pytest.mark.parametrize(("as_written", "excesses"), [(False, [0.75, 25.25]), (True, [24, 24])])
def test_a_stride_weighs_less_where_the_cache_has_its_sectors(as_written, excesses):
    """Three loads that use all that they fetch, and one that uses a seventh of it."""
    texts = run_of(3, length=3), kernel_text("x * 7")
    found = [audit(text, as_written=as_written).kernels[0].findings[0] for text in texts]
    assert [each.excess for each in found] == excesses


def test_a_vector_that_is_used_in_part_conflicts_as_its_parts():
    text = """vyre.kernel @k workgroup [32, 1, 1] {
      %dst = vyre.binding "dst" slot 0 global write_only : memref<32xf32>
      %s = vyre.binding "s" slot 1 shared read_write : memref<128xf32>
      %c4 = vyre.const 4 : ui32
      %x = vyre.local_id x
      %i = vyre.mul %x, %c4 : ui32
      %v = vyre.load %s[%i] : vector<4xf32>
      %w = vyre.extract %v[3] : vector<4xf32>
      vyre.store %w, %dst[%x] : f32
    }"""
    (found,) = audit(text).kernels[0].findings
    assert found.message == "4-way bank conflict in the load from 's' in parts of 4 bytes"
    assert found.fix is None and "an array of their own" in found.advice
    assert audit(text, as_written=True).kernels[0].findings == ()


def test_a_stored_report_without_them_shows_what_it_has():
    report = Report.from_json((DATA / "version_1.json").read_text())
    sites = report.kernels[0].sites.values()
    assert {(site.compiled, site.instruction) for site in sites} == {(None, None)}
    assert "4-way bank conflict" in render_text(report)
    assert "as written)" not in render_text(report) + render_html(report) + render_sarif(report)


@pytest.mark.parametrize("when", [None, "data[x] < 5"])
def test_a_sample_is_not_called_clean_without_saying_so(when):
    large = kernel_text("g", length="?", grid="1000000, 1, 1", when=when, op="store")
    report = audit(large)
    assert report.kernels[0].sampled
    assert "k: clean in a sample; about " in render_text(report)
    assert "clean in a sample" in render_html(report)
    assert "'k' was counted only in a sample" in render_sarif(report)
    both = audit(large + kernel_text("x").replace("@k", "@small"))
    assert render_text(both) == "2 kernels audited: 2 clean (1 in a sample)\n"


def test_a_vector_that_would_be_hoisted_is_priced_once():
    text = """vyre.kernel @k workgroup [32, 1, 1] {
      %src = vyre.binding "src" slot 0 global read_only : memref<?xf32>
      %dst = vyre.binding "dst" slot 1 global write_only : memref<?xf32>
      %c0 = vyre.const 0 : ui32
      %c1 = vyre.const 1 : ui32
      %c8 = vyre.const 8 : ui32
      %one = vyre.const 1.0 : f32
      %x = vyre.local_id x
      %i = vyre.shl %x, %c1 : ui32
      %j = vyre.add %i, %c1 : ui32
      %last = vyre.for %k = %c0 to %c8 step %c1 iter_args(%acc = %one) -> (f32) {
        %a = vyre.load %src[%i] : f32
        %b = vyre.load %src[%j] : f32
        %next = vyre.fma %acc, %a, %b : f32
        vyre.yield %next : f32
      }
      vyre.store %last, %dst[%x] : f32
    }"""
    (found,) = audit(text).kernels[0].findings
    assert found.cost.startswith("16 sectors where 8 would do (128 as written)")
    assert (
        "2 loads to one of vector<2xf32>; cache cycles 4 to 2, instructions 2 to 1"
        in found.fix.summary
    )


@pytest.mark.parametrize(
    ("indices", "options", "warns"),
    [
        (["x", "x + 1"], {}, False),
        (["x + 1", "x + 2", "x + 3"], {}, False),
        (["x + 1"], {}, True),
        (["x + 1", "x + 1025"], {}, True),
        (["x", "x + 1"], {"op": "store"}, True),
    ],
)
def test_a_sector_that_the_workgroup_loads_anyway_is_no_waste(indices, options, warns):
    text = kernel_text(*indices, length="?", **options)
    for as_written, expected in ((False, warns), (True, True)):
        codes = [each.code for each in audit(text, as_written=as_written).kernels[0].findings]
        assert ("W-COALESCE-MISALIGNED" in codes) == expected
