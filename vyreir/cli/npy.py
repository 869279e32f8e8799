"""Buffers in `.npy` files."""

from __future__ import annotations

import io
from tokenize import TokenError
from types import SimpleNamespace

import numpy as np
from numpy.lib.format import read_array

from vyreir.diagnostics import Location, VyreError
from vyreir.dialect.arithmetic import Array
from vyreir.execution.outcomes import MORE_MEMORY

_LONGEST_HEADER = 1 << 14


def read_npy(path: str, max_memory: int, to_replace: bool = False) -> Array:
    """Never unpickles, and reads little past the memory limit. The file may be a pipe."""
    here, room = Location(path), max_memory + _LONGEST_HEADER

    def read(size: int) -> bytes:
        nonlocal room
        if (room := room - size) < 0:
            raise MemoryError
        return file.read(size)

    try:
        with open(path, "rb") as file:
            array = read_array(SimpleNamespace(read=read), allow_pickle=False)
            if to_replace and file.read(1):
                message = "the file holds more than its first array, and --out would lose the rest"
                raise VyreError.at(here, message, "write to another file")
            return array
    except OSError as error:
        raise VyreError.at(here, f"cannot read the file: {str(error.strerror).lower()}") from None
    except MemoryError:
        message = f"the array is over the memory limit of {max_memory} bytes"
        raise VyreError.at(here, message, MORE_MEMORY) from None
    except (ValueError, SyntaxError, TokenError, TypeError, IndexError, OverflowError) as error:
        message = f"this is not a valid .npy file of numbers ({str(error)[:80]})"
        raise VyreError.at(here, message, "save it with numpy.save") from None


def npy_bytes(array: Array) -> bytes:
    file = io.BytesIO()
    np.save(file, array, allow_pickle=False)
    return file.getvalue()
