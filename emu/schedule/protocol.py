"""How a GPU library's kernels move a call's messages, where that changes what they cost."""

from typing import NamedTuple


class Protocol(NamedTuple):
    """Its costs are stated against the machine's own, so that one calibration serves every protocol."""

    launch: float  # entering the call costs this many times `call_overhead`
    usual_overhead: float  # which is taken to be this, if the machine has none
    hop: float  # a message inside a node is in flight this many times `sync_overhead`, and holds no core
    least_sync: float  # which is taken to be at least this
    network_latency: float  # seconds, added to each message between nodes
    copy_share: float  # of a rank's rate of copying, what the kernel's threads reach
    inside_share: float  # of a rate inside a node, what is left for the data
    network_share: float  # and of a link between nodes
