"""A patch that removes a CUDA file's bank conflicts, for `vyre-audit --diff`."""

from vyreir.formats.cuda.patch.patcher import Patch, propose_patch

__all__ = ["Patch", "propose_patch"]
