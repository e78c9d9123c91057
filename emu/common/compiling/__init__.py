"""Gives a loop that is written once, in plain Python, as machine code.

Such a loop takes only numbers, arrays and named tuples of arrays. It allocates nothing.
It calls functions by their bare names, and takes them and its constants from its own folder.
"""

from emu.common.compiling.arguments import pack
from emu.common.compiling.loading import compiled, is_kept, run_compiled

__all__ = ["compiled", "is_kept", "pack", "run_compiled"]
