"""What the protocols of a GPU library cost, as multiples of the machine's figures."""

from typing import NamedTuple

from emu.schedule.protocol import LL, LL128, SIMPLE


class ProtocolCosts(NamedTuple):
    """Since these only multiply keys of `[cluster]`, one calibration serves every protocol."""

    start: float  # `sync_overhead`, once in a call: the kernel fills its pipeline
    hop: float  # `sync_overhead`, for which a message between two GPUs is in flight
    post: float  # `message_overhead`, for a message between nodes
    flight: float  # `handshake`, which that message is in flight for longer
    link_share: float  # `link_share`: the protocol's flags take the rest
    network_share: float  # `network_share`
    peer: float = 0.0  # `sync_overhead`, for each send that the host has to prepare
    launch: float = 1.0  # `call_overhead`


Protocols = dict[tuple[str, str], ProtocolCosts]  # by pattern and name

# These are ratios of entries in NCCL's src/graph/tuning.cc, and the shares that its flags leave. But a ring's
# `post`, the `start` of simple and the `link_share` of p2p are fitted, and `peer` is from one rack's runs.
# Between nodes, ll128 and simple fence the whole system before a thread on the host posts each step.
NCCL: Protocols = {
    ("ring", LL): ProtocolCosts(0, 1, 1, 1, 0.5, 0.5),
    ("ring", LL128): ProtocolCosts(12.3, 3.2, 5.3, 1, 0.92, 0.92),
    ("ring", SIMPLE): ProtocolCosts(3.8, 5.7, 5.3, 6, 1, 1),
    # A chain has many chunks under way, which hide the steps that pace a ring.
    ("chain", LL128): ProtocolCosts(12.3, 3.2, 1, 3, 0.92, 0.92),
    ("chain", SIMPLE): ProtocolCosts(3, 5.7, 1, 12.3, 1, 1),
    ("tree", LL): ProtocolCosts(0, 1, 1, 3.3, 0.26, 0.26),
    ("tree", LL128): ProtocolCosts(12.3, 2.1, 1, 6.8, 0.78, 0.94),
    ("tree", SIMPLE): ProtocolCosts(3.8, 6.7, 1, 12.3, 1, 1),
    ("pat", SIMPLE): ProtocolCosts(3, 6.7, 1, 12.3, 0.75, 0.75),
    ("p2p", LL): ProtocolCosts(2, 1, 1, 12.3, 0.5, 1, peer=0.9),
    ("p2p", SIMPLE): ProtocolCosts(3, 5.7, 1, 12.3, 0.88, 1, peer=0.9),
    ("nvls", SIMPLE): ProtocolCosts(30, 0, 1, 19, 0.85, 1),
    ("nvls_tree", SIMPLE): ProtocolCosts(30, 0, 1, 19, 0.85, 1),
}


def _fitted(launch: float, hop: float, network: float, link: float, nic: float) -> ProtocolCosts:
    return ProtocolCosts(0, hop / 0.6, 1, network - 2.7, link, nic, launch=launch / 6.6)


# What the calibrations of 0.2.0 fitted their figures beside, so that those mean nothing without it. These are
# the microseconds of NCCL's own estimates, in src/graph/tuning.cc.
AS_FITTED: Protocols = {
    ("ring", LL): _fitted(6.6, 0.6, 2.7, 0.5, 0.5),
    ("ring", LL128): _fitted(14, 1.9, 4, 0.92, 0.92),
    ("ring", SIMPLE): _fitted(8.4, 3.4, 14, 1, 1),
    ("tree", LL): _fitted(6.8, 0.6, 5, 1 / 3.8, 1 / 3.8),
    ("tree", LL128): _fitted(14, 1.25, 8.5, 120 / 128, 120 / 128),
    ("tree", SIMPLE): _fitted(8.4, 4, 14, 1, 1),
    ("pat", SIMPLE): _fitted(8, 4, 14, 0.75, 0.75),
    ("p2p", LL): _fitted(6.6, 0.6, 2.7, 0.5, 0.5),
    ("p2p", SIMPLE): _fitted(8.4, 3.4, 14, 1, 1),
    ("nvls", SIMPLE): _fitted(25, 0, 20.9, 0.85, 1),
    ("nvls_tree", SIMPLE): _fitted(25, 0, 20.9, 0.85, 1),
}
