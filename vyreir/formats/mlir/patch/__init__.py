"""
`bank-pad` on the user's own MLIR text.

`tiles` follows each shared memref through its views and calls, `placement` says what a layout does
to each, `rewrite` and `subscripts` make the edits, and `checks` imports the result again.

Tiles that go through one function, and kernels that use one `memref.global`, get one layout, by
which none may lose. A type alias is changed where it is defined only if all its uses change alike.

What rules layouts out:

- New subscripts: a `memref.copy`, a vector access that is not proved to be one aligned access, and
  a view that is passed to a function or has a stride that is no constant.
- Wider rows: one of those that may leave its row, a copy between contiguous memrefs (any other
  lowers to a library call), and a collapse that runs from row to row in a part of the tile.
- Growth: dynamic shared memory, or an allocation with a `?` extent.
- Removing a pad: a view that covers it, or text that another tile shares.
- Any layout that would break an `alignment` or a `memref.assume_alignment`.
- All: a tile that is an argument, has a layout in its type, or is viewed at an offset that is no
  constant; one that a gather, scatter, branch, loop or unknown op takes; one whose address or
  strides are read; and one whose global or function is used in code that was not read.
"""

from vyreir.formats.mlir.patch.patcher import patched

__all__ = ["patched"]
