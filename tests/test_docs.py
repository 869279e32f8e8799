"""
Every example in the README and docs/ is run, and every relative link is followed.

A page's blocks run in order, in one scratch folder that holds a copy of examples/.
- console: each `$ command` must print the lines under it, where a line `...` stands for any lines.
  A command that fails must show its error.
- python: the page's blocks are one program. A block of `>>>` lines is a doctest.
- mlir: a block that starts with `vyre.kernel` or a comment must parse.
- sh, and commands in running text, cannot be run: our flags, passes and examples there must exist.
- toml and yaml are saved, for later commands and for tests/project.
- text: it must hold no command. There is no other kind of block.
A block whose first line is a comment that holds only a file's name is saved under that name.
"""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from urllib.parse import unquote

import pytest

from helpers.support import EXAMPLES, LLVM_TOOLS, ROOT, SCRIPTS, compiler, package, program
from vyreir.cli.driver import make_parser
from vyreir.diagnostics import Source
from vyreir.syntax.parser import parse
from vyreir.transforms.registry import PASSES

PAGES = [
    path.relative_to(ROOT).as_posix() for path in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"))
]
FENCE = re.compile(r"^( *)```(\w*)[^\n]*\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
LANGUAGES = ("console", "python", "mlir", "sh", "text", "toml", "yaml")
FILE_NAME = re.compile(r"(?://|#) ([\w-]+\.\w+)\n")
NEEDS = {
    r"\bmlir-opt\b": lambda: program("mlir-opt"),
    r"\bgit\b": lambda: program("git"),
    r"\bnvcc\b": lambda: program("nvcc"),
    r"--nvcc\b": compiler,
    r"(?<!-o )(?<![\w/.-])[\w/.-]+\.cu\b|--from cuda": lambda: package("clang"),
    r"--device wgpu": lambda: package("wgpu"),
}


def blocks(text):
    return [(match[2], textwrap.dedent(match[3])) for match in FENCE.finditer(text)]


def sessions(block):
    """Each command, with its continuation lines and here-document, and the lines it prints."""
    for part in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
        command = re.match(r"[^\n]*<<-?'?(\w+)'?.*?\n\1\n|(?:[^\n]*\\\n)*[^\n]*\n", part, re.DOTALL)
        yield command[0], part[command.end() :]


def shows(expected, actual):
    pattern = "".join(
        r"(?:.*\n)*?" if line.strip() == "..." else re.escape(line.rstrip()) + r"\n"
        for line in expected.rstrip().splitlines()
    )
    lines = "".join(f"{line.rstrip()}\n" for line in actual.rstrip().splitlines())
    return re.fullmatch(pattern, lines) is not None


def execute(arguments, folder):
    path = os.pathsep.join([str(SCRIPTS), LLVM_TOOLS, os.environ["PATH"]])
    return subprocess.run(
        arguments,
        cwd=folder,
        env={**os.environ, "PATH": path, "COLUMNS": "100"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        check=False,
    )


def check_command(command, expected, folder):
    for pattern, require in NEEDS.items():
        if re.search(pattern, command):
            require()
    done = execute(["sh", "-c", command], folder)
    said = f"$ {command}printed\n{done.stdout}\n"
    assert shows(expected, done.stdout), f"{said}not\n{expected}"
    assert "Traceback" not in done.stdout, said
    # The status is that of a pipeline's last command, so look at the messages too.
    if done.returncode or ": error: " in done.stdout:
        is_shown = "--fail-on" in command or re.search("error|FAIL", expected)
        assert is_shown, f"{said}and hid a failure"


def check_examples(text, tmp_path):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    python = ""
    for language, block in blocks(text):
        assert language in LANGUAGES, f"nothing checks a '{language}' block:\n{block}"
        assert language == "console" or not block.startswith("$ "), f"this is not run:\n{block}"
        if name := FILE_NAME.match(block):
            (tmp_path / name[1]).write_text(block, encoding="utf-8")
        if language == "mlir" and block.startswith(("vyre.kernel", "//")):
            parse(Source("block", block))
        elif language == "python" and block.startswith(">>>"):
            python += "import doctest as _d\n"
            python += f"_t = _d.DocTestParser().get_doctest({block!r}, globals(), '', '', 0)\n"
            python += "assert not _d.DocTestRunner(optionflags=_d.ELLIPSIS).run(_t).failed\n"
        elif language == "python":
            python += block
        elif language == "console":
            assert block.startswith("$ "), f"a console block starts with a command:\n{block}"
            for command, expected in sessions(block):
                check_command(command, expected, tmp_path)
    if python:
        (tmp_path / "page_examples.py").write_text(python, encoding="utf-8")
        done = execute([sys.executable, "page_examples.py"], tmp_path)
        assert done.returncode == 0, done.stdout


def check_mentions(text):
    inline = re.findall(r"`([^`\n]+)`", FENCE.sub("", text))
    lines = [line for kind, block in blocks(text) if kind == "sh" for line in block.splitlines()]
    for line in (*inline, *lines):
        for path in re.findall(r"(?<![\w/])examples/[\w/.-]*\w", line):
            assert (ROOT / path).exists(), line
        for name, words in re.findall(r"\bvyre-(opt|audit|run|translate|golden) ([^|#]*)", line):
            flags = re.findall(r"(?<!\S)--?[a-zA-Z][\w-]*", words)
            assert set(flags) <= {*make_parser(name).flags(), *(f"--{p}" for p in PASSES)}, line
            for pipeline in re.findall(r"(?:-p |--pass[= ])'?([a-z][\w,-]*)", words):
                assert set(pipeline.split(",")) <= set(PASSES), line


@pytest.mark.parametrize("page", sorted(PAGES))
def test_examples(page, tmp_path):
    text = (ROOT / page).read_text(encoding="utf-8")
    check_mentions(text)
    check_examples(text, tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "```console\n$ echo a\nb\n```",
        "```console\n$ echo a; false\n...\n```",
        "```console\n$ echo 'k: error: bad' | cat\n...\n```",
        "```bash\nvyre-opt\n```",
        "```text\n$ vyre-opt\n```",
        "```python\n>>> 1\n2\n```",
        "```sh\nvyre-run --tim\n```",
        "`vyre-opt -p bank-pda`",
        "`examples/gone.vyre`",
    ],
)
def test_a_wrong_page_fails(text, tmp_path):
    with pytest.raises(AssertionError):
        check_mentions(text)
        check_examples(text, tmp_path)


def prose(path):
    return FENCE.sub("", path.read_text(encoding="utf-8"))


def anchors(path):
    headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
    return {
        re.sub(r"[^\w -]", "", heading).strip().lower().replace(" ", "-") for heading in headings
    }


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links(page):
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(ROOT / page))):
        if re.match(r"[a-z]+:", link):
            continue
        file, _, anchor = unquote(link).partition("#")
        target = ((ROOT / page).parent / file).resolve() if file else ROOT / page
        assert target.exists() and target.is_relative_to(ROOT), f"{page} links to {link}"
        if anchor and target.suffix == ".md":
            assert anchor in anchors(target), f"{page} links to {link}"


@pytest.mark.parametrize(
    ("expected", "actual", "agree"),
    [
        ("a\n...\nd\n", "a\nb\nc\nd\n", True),
        ("a\n...\n", "a\n", True),
        ("", "", True),
        ("", "a\n", False),
        ("a\n", "a\nb\n", False),
        ("a.\n", "ab\n", False),
        ("...\nb\n", "b\nc\n", False),
    ],
)
def test_output_is_matched_in_full(expected, actual, agree):
    assert shows(expected, actual) == agree
