"""The commands among files, pipes and terminals, as users have them."""

import os
import pty
import resource
import signal
import subprocess

import pytest

from helpers.commands import vyre
from helpers.running import wrapped
from helpers.support import EXAMPLES, command, program

TRANSPOSE = EXAMPLES / "transpose.vyre"
TEXT = "// é 漢\n" + TRANSPOSE.read_text()
FOREVER = wrapped("%p = vyre.const true : i1\nvyre.loop { vyre.yield %p : i1 }")
COMMANDS = [["opt"], ["audit"], ["run"], ["translate", "--to=cuda"]]

SAVED_AS = {
    "bom": TEXT.encode("utf-8-sig"),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "utf-16": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be without a mark": TEXT.encode("utf-16-be"),
    "utf-32": TEXT.encode("utf-32"),
    "utf-32-le without a mark": TEXT.encode("utf-32-le"),
    "latin-1": TEXT.encode("latin-1", "replace"),
    "tabs": TEXT.replace("  ", "\t").encode(),
    "no last newline": TEXT.rstrip().encode(),
    "two files with marks, joined": "// one\n".encode("utf-8-sig") + TEXT.encode("utf-8-sig"),
}


@pytest.mark.parametrize("how", SAVED_AS)
def test_a_file_as_people_save_it(how, tmp_path):
    path = tmp_path / "my kernel.VYRE"
    path.write_bytes(SAVED_AS[how])
    assert vyre("opt", path) == (0, vyre("opt", TRANSPOSE).out, "")


def test_a_failure_earlier_in_a_pipe_does_not_empty_the_output(tmp_path):
    (old := tmp_path / "old.cu").write_text("kept")
    done = command("vyre-translate", "--to", "cuda", "-o", old, stdin="")
    assert (done.returncode, old.read_text()) == (1, "kept")
    assert "<stdin>: error: the input holds no kernel" in done.stderr


@pytest.mark.parametrize("text", ["", "\n", "// only a comment"])
def test_an_empty_file_is_an_empty_module(text, tmp_path):
    (path := tmp_path / "empty.vyre").write_text(text)
    assert vyre("opt", path) == (0, "", "")
    assert "the input holds no kernel" in vyre("run", path).err


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (None, "cannot read the file: no such file or directory"),
        ("folder", "cannot read the file: is a directory"),
        (b"\x7fELF\x02\x01\x01\0\0\0", "this is a binary file, not text"),
        (b"ML\xefR\rMLIR22.1.0\0\x01", "help: it is MLIR bytecode"),
        (b"\xff\xfev\0y", "the file is not valid UTF-16"),
        (b"\xe9", "unexpected byte 0xE9"),
    ],
)
def test_unreadable_input(content, said, tmp_path):
    path = tmp_path / "in.vyre"
    if content == "folder":
        path.mkdir()
    elif content:
        path.write_bytes(content)
    for words in COMMANDS:
        # A folder is good input for the audit.
        if (words, content) != (["audit"], "folder"):
            status, out, err = vyre(*words, path)
            assert (status, out) == (1, "")
            assert err.startswith(str(path)) and said in err


@pytest.mark.parametrize(
    ("flags", "status", "said"),
    [
        (["--remark"], 2, "did you mean '--remarks'?"),
        (["-p", "bank-pda"], 2, "did you mean 'bank-pad'?"),
        (["-p", "bank-pad{stratgy=pad}"], 2, "did you mean 'strategy'?"),
        (["-p", "bank-pad{budget=lots}"], 2, "must be an integer, found 'lots'"),
        (["-p", "bank-pad{"], 2, "cannot read the pipeline"),
        (["--target", "sm90"], 2, "did you mean 'sm_90'?"),
        (["--from", "c, d"], 2, "--from must be vyre, descriptor, mlir, ptx or cuda, found 'c, d'"),
        (["my-kernel.vyre"], 2, "unexpected argument 'my-kernel.vyre'"),
        (["--grid", "0"], 2, "each 1 or more, found '0'"),
        (["--arg", "n"], 2, "expected NAME=VALUE"),
        (["--arg", "n=1", "--arg", "n=2"], 2, "--arg gives 'n' twice"),
        (["--arg", "n=1"], 1, "unknown parameter 'n'"),
        (["--kernel", "transpos"], 1, "did you mean 'transpose'?"),
        (["--block", "64,32"], 1, "over the limit of 1024"),
        (["--load", "nowhere.py"], 1, "cannot read the file"),
    ],
)
def test_exit_statuses(flags, status, said):
    done = vyre("opt", TRANSPOSE, *flags)
    assert (done.status, done.out) == (status, "")
    assert said in done.err


def test_a_failed_run_leaves_the_output_alone(tmp_path):
    (good := tmp_path / "out.vyre").write_text("precious")
    (bad := tmp_path / "in.vyre").write_text(f"{TEXT}// -----\nnonsense")
    assert vyre("opt", bad, "-o", good).status == 1
    assert vyre("opt", bad, "--split-input-file", "-o", good).status == 1
    assert good.read_text() == "precious"
    assert sorted(tmp_path.iterdir()) == [bad, good]


def test_the_output_may_be_the_input_and_keeps_its_mode_and_link(tmp_path):
    (path := tmp_path / "k.vyre").write_text(vyre("opt", TRANSPOSE).out.replace("  ", "\t"))
    path.chmod(0o640)
    (link := tmp_path / "link.vyre").symlink_to(path)
    assert vyre("opt", link, "-o", link).status == 0
    assert path.read_text() == vyre("opt", TRANSPOSE).out
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o640)


@pytest.mark.parametrize(
    ("words", "flag"), [*((each, "-o") for each in COMMANDS), (["run"], "--out=dst=")]
)
def test_outputs_that_cannot_be_written(words, flag, tmp_path):
    (locked := tmp_path / "locked").write_text("precious")
    locked.chmod(0o444)
    reasons = {locked: "read-only", tmp_path: "is a directory", tmp_path / "a/b": "no such file"}
    if os.path.exists("/dev/full"):
        reasons["/dev/full"] = "no space left"
    for path, reason in reasons.items():
        done = vyre(*words, TRANSPOSE, f"{flag}{path}")
        last = done.err.splitlines()[-1]
        assert done.status == 1
        assert last.startswith(f"{path}: error: cannot write the output") and reason in last
    assert locked.read_text() == "precious"


def on_a_small_disk(*arguments, stdout=None, **environment):
    """Its standard error, once it has failed for want of room after 100 bytes."""
    done = subprocess.run(
        [program("vyre-opt"), *arguments],
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1", **environment},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
    )
    assert done.returncode == 1
    return done.stderr


def test_a_write_that_fails_half_way_leaves_nothing(tmp_path, tmp_path_factory):
    (path := tmp_path / "out.vyre").write_text("precious")
    # The parser's cache finds no room either, and that is no error.
    said = on_a_small_disk(TRANSPOSE, "-o", path, XDG_CACHE_HOME=str(tmp_path_factory.mktemp("c")))
    assert said == f"{path}: error: cannot write the output: file too large\n"
    assert (path.read_text(), [*tmp_path.iterdir()]) == ("precious", [path])


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_standard_output_on_a_full_disk_is_a_failure(unbuffered, tmp_path):
    with open(tmp_path / "out.vyre", "w") as file:
        said = on_a_small_disk(TRANSPOSE, stdout=file, PYTHONUNBUFFERED=unbuffered)
    assert said == "<stdout>: error: cannot write the output: file too large\n"


def test_a_closed_pipe_is_no_failure():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([program("vyre-opt"), TRANSPOSE], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize(("closed", "said"), [(0, "cannot read"), (1, "cannot write")])
def test_a_closed_stream_is_named(closed, said):
    done = command("vyre-opt", stdin=TEXT, preexec_fn=lambda: os.close(closed))
    assert done.returncode == 1
    assert said in done.stderr


def allow_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def on_a_terminal(*arguments, until, **environment):
    """The running process, and what its standard error shows up to `until`."""
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **environment}
    process = subprocess.Popen(
        [program(arguments[0]), *arguments[1:]],
        stderr=theirs,
        env=environment,
        preexec_fn=allow_ctrl_c,
    )
    os.close(theirs)
    return process, ours, read_until(ours, until)


def read_until(terminal, wanted):
    seen = b""
    while wanted not in seen:
        chunk = os.read(terminal, 4096)
        assert chunk, seen
        seen += chunk
    return seen


def test_colour_only_on_a_terminal_that_wants_it():
    assert "\x1b" not in vyre("opt", "nowhere.vyre").err
    for no_colour in ("", "1"):
        process, terminal, seen = on_a_terminal(
            "vyre-opt", "nowhere", until=b"\n", NO_COLOR=no_colour
        )
        assert process.wait() == 1
        os.close(terminal)
        assert (b"\x1b[1;31merror:" in seen) == (not no_colour)


def test_a_long_run_shows_progress_and_stops_on_ctrl_c(tmp_path):
    (path := tmp_path / "forever.vyre").write_text(FOREVER)
    flags = ["--max-steps", str(10**9), "-o", tmp_path / "out"]
    process, terminal, _ = on_a_terminal("vyre-run", path, *flags, until=b"running k: 0%")
    process.send_signal(signal.SIGINT)
    assert b"Traceback" not in read_until(terminal, b"vyre-run: interrupted")
    assert process.wait() == 130
    os.close(terminal)
    assert [*tmp_path.iterdir()] == [path]


@pytest.mark.parametrize(
    "where",
    [
        "ctypes.CFUNCTYPE(None)(press)()",
        "ctypes.pythonapi.Py_IsInitialized(type('C', (), {'_as_parameter_': property(press)})())",
    ],
    ids=["Python drops it", "ctypes raises another error"],
)
def test_ctrl_c_inside_a_call_to_c(where, tmp_path):
    """That is where reading CUDA spends its time."""
    press = "lambda *args: signal.raise_signal(signal.SIGINT)"
    (path := tmp_path / "press.py").write_text(f"import ctypes, signal\npress = {press}\n{where}")
    done = command("vyre-opt", "--load", path, TRANSPOSE, preexec_fn=allow_ctrl_c)
    assert (done.returncode, done.stderr) == (130, "vyre-opt: interrupted\n")


@pytest.mark.parametrize("pattern", ["(", "a{99999999999}.", "(" * 2000], ids=len)
def test_a_bad_expectation_is_an_error(pattern, tmp_path):
    (path := tmp_path / "k.vyre").write_text("// expected-error-re {{{{" + pattern + "}}}}")
    done = vyre("opt", path, "--verify-diagnostics")
    assert done.status == 1 and "bad regular expression" in done.err
