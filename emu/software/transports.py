"""What a kind of network costs, whichever library uses it. Times are in seconds."""

from typing import NamedTuple

NS, US = 1e-9, 1e-6
FAST_NIC = 40e9 / 8  # a NIC of this many bytes a second or more is taken for InfiniBand, and a slower for TCP


class Transport(NamedTuple):
    """All but the last are keys of `[cluster]`."""

    latency: float
    message_overhead: float  # to post a message, to which the library adds its own
    message_gap: float
    network_share: float
    memory_load: float  # at each end, the bytes of memory traffic for each byte of a message


TRANSPORTS = {
    "infiniband": Transport(1.4 * US, 100 * NS, 33 * NS, 0.96, 1),
    "roce": Transport(2.5 * US, 100 * NS, 33 * NS, 0.93, 1),
    "omnipath": Transport(1.4 * US, 100 * NS, 33 * NS, 0.96, 1),
    "slingshot": Transport(2.0 * US, 100 * NS, 33 * NS, 0.93, 1),
    "aries": Transport(1.3 * US, 100 * NS, 33 * NS, 0.96, 1),
    "efa": Transport(14 * US, 500 * NS, 200 * NS, 0.93, 1),
    # The kernel copies each byte, which is a read and a write, and then the NIC reads it.
    "tcp": Transport(15 * US, 4 * US, 0, 0.94, 3),
}
