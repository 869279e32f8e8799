"""The names by which messages and reports show files."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path


def shown_path(path: str, like: str) -> str:
    """From the working folder, unless `like`, which the user gave, is absolute."""
    with suppress(ValueError):  # on another drive
        return os.path.abspath(path) if os.path.isabs(like) else os.path.relpath(path)
    return path


def shown_header(path: str, includer: str) -> str:
    """A header has one name, whatever links lead to it. One that leads out of the project stays."""
    with suppress(ValueError):  # on another drive
        places = [path, includer, *([] if os.path.isabs(includer) else [os.curdir])]
        top = os.path.commonpath(list(map(os.path.abspath, places)))
        inside = os.path.relpath(os.path.realpath(path), os.path.realpath(top))
        path = path if inside.startswith(os.pardir + os.sep) else os.path.join(top, inside)
    return shown_path(path, includer)


def repository_root() -> Path:
    """Of the Git repository that the audit runs in, or else the working folder."""
    here = Path.cwd()
    return next((each for each in (here, *here.parents) if (each / ".git").exists()), here)


def in_repository(file: str) -> Path:
    """As GitHub finds a file: from the root, with links resolved. One outside it is absolute."""
    path, root = Path(os.path.realpath(file.replace("\0", ""))), repository_root()
    return path.relative_to(root) if path.is_relative_to(root) else path
