"""What a CPU's core copies, where the scenario does not say."""

from typing import NamedTuple


class Cores(NamedTuple):
    """No data sheet gives this rate. A socket's memory tells its generation, and newer cores copy faster."""

    rate: float  # in bytes a second, beside a memory of _USUAL_SOCKET
    growth: float  # the power of the memory's rate that it follows


CORES = Cores(4.25e9, 0.54)
HOST_CORE = 6e9  # of the CPU beside a GPU: as beside the newest memory
_OLDEST_SOCKET, _USUAL_SOCKET, _NEWEST_SOCKET = 75e9, 170e9, 300e9  # beyond these, nothing was measured


def core_bandwidth(socket_memory: float) -> float:
    memory = min(max(socket_memory, _OLDEST_SOCKET), _NEWEST_SOCKET)
    return CORES.rate * (memory / _USUAL_SOCKET) ** CORES.growth
