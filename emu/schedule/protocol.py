"""How a GPU library's kernels move a call's messages. What that costs is in `emu/software/`."""

from math import inf
from typing import NamedTuple

PROTOCOLS = LL, LL128, SIMPLE = ("ll", "ll128", "simple")


class Protocol(NamedTuple):
    name: str  # one of PROTOCOLS
    pattern: str  # ring, chain, tree, pat, p2p, allpairs, nvls or nvls_tree
    rate: float = inf  # the most bytes a second that the channels in use can push together
    rails: int = 1  # the NICs of a node that share that rate
    link: float | None = None  # the stated rate between GPUs, where the call cannot use all of their links
