"""
A patch that removes a CUDA file's bank conflicts, for `--diff` and `--keep-format`.

`patcher` drives these steps for each `family` of kernels that share text:

1. `builds` lists the sets of macros, and `configurations` imports each instance and launch in each.
2. `flow` follows the pointers into shared memory, which is cut into `tiles`.
3. `accounting` refuses a tile that code which was not imported can reach.
4. `wider_rows`, `rotated_rows` and `index_search` each propose a change, as edits to the `code`.
5. `checks` imports the patched text, and compares its addresses, results and costs with the old.

A size, a type or a macro is *open* if another build or an unseen instance may give it another
value. `compiled_rows` is apart from all this: it pads kernels that could only be read as PTX.
"""

from vyreir.formats.cuda.patch.patcher import Patch, patched, propose_patch

__all__ = ["Patch", "patched", "propose_patch"]
