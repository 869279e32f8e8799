"""The diff that `git apply` takes."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Mapping

from vyreir.diagnostics import Source


def diff_of(files: Mapping[str, tuple[Source, Source]]) -> tuple[bytes, str | None]:
    """
    `git apply` takes no path outside its folder or through a link. So `files` are by real path, and
    this also gives the folder to run it in, if that is not the current one.
    """
    here = top = os.path.realpath(os.curdir)
    if not all(path.startswith(os.path.join(here, "")) for path in files):
        top = os.path.commonpath(list(map(os.path.dirname, files)))
    diff = b"".join(
        _unified_diff(os.path.relpath(path, top).replace(os.sep, "/"), before.data, after.data)
        for path, (before, after) in files.items()
    )
    return diff, None if top == here else top


def _unified_diff(path: str, before: bytes, after: bytes) -> bytes:
    # As git does, and as `splitlines` does not, end a line only at a line feed.
    old, new = (re.findall(rb"[^\n]*\n|[^\n]+", text) for text in (before, after))
    old_name, new_name = (_quoted(os.fsencode(f"{side}/{path}")) for side in "ab")
    return b"".join(
        line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
        for line in difflib.diff_bytes(difflib.unified_diff, old, new, old_name, new_name)
    )


def _quoted(path: bytes) -> bytes:
    escaped = re.sub(rb'[\0-\x1f"\\\x7f-\xff]', lambda odd: b"\\%03o" % odd[0][0], path)
    if escaped != path:
        return b'"%s"' % escaped
    return path + b"\t" if b" " in path else path
