"""What a kind of network costs, whichever library uses it. Times are in seconds."""

from typing import NamedTuple

NS, US = 1e-9, 1e-6
FAST_NIC = 40e9 / 8  # a NIC of this many bytes a second or more is taken for InfiniBand, and a slower for TCP


class Transport(NamedTuple):
    """The first four are keys of `[cluster]`."""

    latency: float
    network_share: float  # what the packets' headers leave
    message_overhead: float = 100 * NS  # to ring the NIC's doorbell. The library adds its own.
    message_gap: float = 37 * NS
    through_kernel: bool = False  # whether a core copies each byte, where otherwise the NIC reads it in place

    @property
    def memory_load(self) -> float:
        """At each end, the bytes of memory traffic for each byte of a message. A copy reads and writes."""
        return 3.0 if self.through_kernel else 1.0


# The gap and InfiniBand's latency are fitted. The other latencies are the usual ones of a short message
# through one switch, less its overheads; that of Slingshot is ARCHER2's.
TRANSPORTS = {
    "infiniband": Transport(1.2 * US, 0.96),
    "roce": Transport(2.5 * US, 0.93),
    "omnipath": Transport(1.2 * US, 0.96),
    "slingshot": Transport(2.0 * US, 0.93),
    "aries": Transport(1.3 * US, 0.96),
    "efa": Transport(14 * US, 0.93, message_overhead=500 * NS, message_gap=200 * NS),
    "tcp": Transport(15 * US, 1448 / 1538, message_overhead=4 * US, message_gap=0, through_kernel=True),
}
