"""
Fuzzes one reader with atheris (`pip install atheris`). pytest does not collect this file.

    python tests/helpers/fuzz.py text|generic|descriptor|ptx CORPUS_FOLDER -max_total_time=600

Any input must give a diagnostic, or a module that prints back as itself in both forms.
The first input for each kind of fault is saved beside the corpus, and fuzzing goes on.
"""

import random
import re
import sys
import traceback
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["vyreir"]):
    from vyreir import formats
    from vyreir.diagnostics import Source, VyreError, render
    from vyreir.formats.descriptor import reader as _instrumented  # noqa: F401
    from vyreir.formats.options import ReadOptions
    from vyreir.formats.ptx import reader as _also  # noqa: F401
    from vyreir.hardware.targets import get_target
    from vyreir.syntax.parser import parse
    from vyreir.syntax.printer import print_module

ROOT = Path(__file__).resolve().parents[2]
TOKEN = re.compile(rb'"(?:[^"\\\n]|\\.)*"|[%@#^]?[\w.$-]+|\s+|.', re.DOTALL)
EDGES = [b"0", b"-1", b"1e999", b"4294967296", b"9" * 30, b"null", b"[]", b"{}", b'""', b"unit"]


def seeds(form):
    if form == "ptx":
        yield from (path.read_bytes() for path in ROOT.glob("tests/data/ptx/**/*.ptx"))
        return
    files = [*ROOT.glob("examples/*.vyre"), *ROOT.glob("filecheck/[sd]*/*.vyre")]
    for text in (part for path in files for part in path.read_bytes().split(b"// -----")):
        text = re.sub(rb"(?m)^ *//.*\n", b"", text)
        try:
            if form == "text":
                yield text
            elif form == "generic":
                yield print_module(parse(Source("seed", text)), generic=True).encode()
            else:
                yield formats.write(parse(Source("seed", text)), form, get_target("sm_90")).encode()
        except VyreError:
            continue


def read_and_print(data, form):
    source = Source("fuzz", data)
    try:
        format = form if form in ("descriptor", "ptx") else "vyre"
        module = formats.read(source, format, ReadOptions(), lambda diagnostic: None)
    except VyreError as error:
        for diagnostic in error.diagnostics:
            assert diagnostic.location is not None
            render(diagnostic, {source.name: source})
        return
    text = print_module(module)
    for printed in (text, print_module(module, generic=True, debuginfo=True)):
        try:
            again = print_module(parse(Source("printed", printed)))
        except VyreError as error:
            raise AssertionError("the printed text does not parse") from error
        assert again == text


def main(form, corpus, *flags):
    corpus = Path(corpus)
    corpus.mkdir(parents=True, exist_ok=True)
    words, faults = dict.fromkeys(EDGES), set()
    for number, seed in enumerate(seeds(form)):
        (corpus / f"seed{number}").write_bytes(seed)
        words.update(dict.fromkeys(TOKEN.findall(seed)))
    words = list(words)

    def mutate(data, max_size, seed):
        """Most changes to single bytes stop in the lexer, so most are made to whole tokens."""
        chance, tokens = random.Random(seed), TOKEN.findall(data)
        if not tokens or chance.random() < 0.2:
            return atheris.Mutate(data, max_size)
        at, other = chance.randrange(len(tokens)), chance.randrange(len(tokens))
        run = tokens[other : other + chance.randint(1, 12)]
        alike = [word for word in chance.sample(words, 60) if word[:1] == tokens[at][:1]]
        tokens[at : at + chance.choice((0, 1, 1, 1, 4))] = chance.choice(
            [[], alike[:1], alike[:1], [chance.choice(words)], [chance.choice(EDGES)], run]
        )
        return b"".join(tokens)[:max_size]

    def try_one(data):
        try:
            read_and_print(data, form)
        except VyreError:
            return
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            kind = f"{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}"
            if kind not in faults:
                faults.add(kind)
                (corpus.parent / f"fault-{form}-{kind}").write_bytes(data)
                traceback.print_exc()

    atheris.Setup([sys.argv[0], str(corpus), *flags], try_one, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
