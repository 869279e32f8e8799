"""
Files that release 0.1.0 wrote open whole. Never refresh them: users have files like these.

Each `.generic.mlir` is the generic form of the `.vyre` beside it, and `marked.mlir` is what
`vyre-translate --to mlir` made of `marked.vyre`.

`unreleased` has the formats and fields that are newer. The next release names that folder.
"""

import json
import os
import re
import shutil

import jsonschema
import numpy as np
import pytest

import vyreir
from helpers.commands import vyre
from helpers.support import DATA, EXAMPLES, ROOT, SCRIPTS, package, program
from vyreir.dialect.navigation import only_kernel
from vyreir.dialect.ops import OP_NAMES

RELEASE, NEWER = DATA / "release_0.1", DATA / "unreleased"


@pytest.mark.parametrize("suffix", [".vyre", ".generic.mlir"])
@pytest.mark.parametrize("stem", [RELEASE / "every_op", RELEASE / "analysed", NEWER / "newer_ops"])
def test_text_keeps_every_op_attribute_and_location(stem, suffix):
    said = []
    module = vyreir.load(stem.with_suffix(suffix), report=said.append)
    assert said == []
    assert vyreir.print_module(module, debuginfo=True) == stem.with_suffix(".vyre").read_text()
    printed = vyreir.print_module(module, generic=suffix != ".vyre", debuginfo=True)
    assert printed == stem.with_suffix(suffix).read_text()


def holds(ours, stored):
    """Ours may have more fields."""
    if isinstance(stored, dict):
        return all(key in ours and holds(ours[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(ours) == len(stored) and all(map(holds, ours, stored))
    return ours == stored


@pytest.mark.parametrize(
    "path", [RELEASE / "report.json", NEWER / "report.json", NEWER / "as_written.json"]
)
def test_a_report_keeps_every_field(path):
    text = path.read_text()
    schema = json.loads((ROOT / "vyreir/report/report.schema.json").read_text())
    jsonschema.validate(json.loads(text), schema)
    assert holds(json.loads(vyreir.Report.from_json(text).to_json()), json.loads(text))


def declarations(module):
    kernel = only_kernel(module)
    named = {
        op.label.data: (op.attributes, op.result_types)
        for op in kernel.walk()
        if isinstance(op, (vyreir.ops.BindingOp, vyreir.ops.ParamOp))
    }
    return kernel.sym_name, kernel.workgroup_size, kernel.grid_size, named


def test_mlir_keeps_what_its_vyre_attributes_say():
    program("mlir-opt")
    original, back = (vyreir.load(RELEASE / f"marked.{suffix}") for suffix in ("vyre", "mlir"))
    assert declarations(back) == declarations(original)
    source, table = np.arange(-20, 44, dtype=np.int32), np.array([9, 9, -7, 9], np.int32)
    for module in (original, back):
        result = vyreir.run(module, {"the source": source, "table": table})
        assert result.outputs["dst"].tolist() == np.maximum(source - 3, -7).tolist()


def test_mlir_keeps_what_its_newer_vyre_attributes_say():
    program("mlir-opt")
    original, back = (vyreir.load(NEWER / f"marked.{suffix}") for suffix in ("vyre", "mlir"))
    assert declarations(back) == declarations(original)
    kernel = only_kernel(back)
    assert {"fixed_workgroup", "may_fuse"} <= kernel.attributes.keys()
    marks = [
        (op.attributes.get("cache_hint"), op.attributes.get("memory_scope")) for op in kernel.walk()
    ]
    assert [each.data for pair in marks for each in pair if each] == ["cg", "wt", "block", "system"]
    assert sum("volatile" in op.attributes for op in kernel.walk()) == 1
    source = np.arange(64, dtype=np.int32)
    inputs = {"src": source, "bias": np.array([5], np.int32), "count": np.zeros(1, np.uint32)}
    for module in (original, back):
        outputs = vyreir.run(module, inputs).outputs
        assert outputs["dst"].tolist() == (source // 8 * 8 * -2 + 5).tolist()
        assert outputs["count"].tolist() == [64]
        with pytest.raises(vyreir.VyreError, match="code 8: no bias"):
            vyreir.run(module, {"src": source}, args={"no bias": True})


def test_every_vyre_attribute_that_we_write_in_mlir_is_in_a_stored_file():
    def names(paths):
        return {name for path in paths for name in re.findall(r"vyre\.\w+", path.read_text())}

    written = names((ROOT / "vyreir/formats/mlir/writer").glob("*.py")) - set(OP_NAMES)
    assert "vyre.slot" in written
    assert written <= names(DATA.glob("*release*/marked.mlir"))


@pytest.fixture
def project(tmp_path, monkeypatch):
    package("clang")
    monkeypatch.chdir(shutil.copytree(NEWER / "project", tmp_path / "project"))
    return tmp_path / "project"


def test_settings_and_a_baseline_keep_their_meaning(project):
    done = vyre("audit", ".", "--format", "json")
    assert done.status == 0, done.err
    report = vyreir.Report.from_json(done.out)
    flip, spread = report.kernels
    assert (flip.target, flip.as_written, flip.grid) == ("sm_80", True, (2, 1, 1))
    assert flip.const_buffer_promote.budget_bytes == 4096
    assert flip.shared_mem_promote.budget_bytes == 16384
    assert (spread.workgroup, spread.grid) == ((64, 1, 1), (3, 2, 1))
    assert spread.coalesce.sites[0].pattern.stride == 4
    assert [(each.code, each.silenced) for each in (*flip.findings, *spread.findings)] == [
        ("W-BANK-CONFLICT", True),
        ("W-COALESCE-STRIDED", True),
    ]
    assert [(each.kernel_id, each.silenced) for each in report.errors] == [("broken", True)]


def test_a_baseline_is_written_back_as_it_was(project):
    """So its hashes of lines, which tell a new access from an old one, are still ours."""
    (project / "baseline.json").unlink()
    assert vyre("audit", ".", "--write-baseline", "baseline.json").status == 0
    assert (project / "baseline.json").read_text() == (NEWER / "project/baseline.json").read_text()


def test_a_golden_is_still_known_by_its_note(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(SCRIPTS), prepend=os.pathsep)
    shutil.copy(EXAMPLES / "custom_pass/lit.cfg.py", tmp_path)
    text = (NEWER / "golden.vyre").read_text()
    (tmp_path / "k.vyre").write_text(text.replace("local_id x{{", "local_id y{{"))
    assert vyre("golden", tmp_path).status == 0
    assert (tmp_path / "k.vyre").read_text() == text
