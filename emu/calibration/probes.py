"""A link from messages between two nodes. Nothing is fitted: these measure it directly."""

from __future__ import annotations

from collections import defaultdict
from statistics import median

from emu.calibration.model import BANDWIDTH, LATENCY, MESSAGE_OVERHEAD, FittedLink
from emu.calibration.readers.measurements import Probe
from emu.common.units import show_size
from emu.errors import ScenarioError

_APART = 1.25
BULK = 2**16  # from about this size, a message's time is mostly its bytes


def of_one_memory(probes: list[Probe], buffer: str | None, usual: str, notes: list[str]) -> list[Probe]:
    """`buffer` is the memory that the user asks for, and `usual` the one to take where there are both."""
    buffers = {probe.buffer for probe in probes}
    if buffer and buffer not in buffers:
        raise ScenarioError(f"--buffer: no latency or bandwidth row is of {buffer} memory. Leave it out.")
    if len(buffers) > 1 and not buffer:
        notes.append(f"Used the latency and bandwidth of {usual} memory. Pick the other with --buffer.")
    return [probe for probe in probes if len(buffers) == 1 or probe.buffer == (buffer or usual)]


def too_short(probes: list[Probe]) -> int:
    """The largest size, if it is small and the rate still grows with the size there. Otherwise zero."""
    largest = max((probe.size for probe in probes), default=0)
    rates = [(probe.size, probe.rate or probe.size / (probe.seconds or 1)) for probe in probes]
    earlier = max((rate for size, rate in rates if 2 * size <= largest), default=0.0)
    return largest if 0 < largest < BULK and max(rate for _, rate in rates) > _APART * earlier else 0


def link_of(probes: list[Probe], notes: list[str]) -> FittedLink | None:
    if not probes:
        return None
    pairs = sorted({probe.pairs for probe in probes})
    times = _by_size([(p, p.seconds) for p in probes if p.seconds and p.pairs == pairs[0]])
    streams = {
        count: _by_size([(p, p.rate) for p in probes if p.rate and p.pairs == count]) for count in pairs
    }
    rates = [rate for stream in streams.values() for rate in stream.values()]
    if len(times) == 1 or not (times or len(rates) > 1):
        raise ScenarioError(f"{probes[0].source} has messages of only one size. Measure a range.")
    if largest := too_short(probes):
        rates.append(BANDWIDTH)
        if max(*rates, *(size / time for size, time in times.items())) > BANDWIDTH:
            raise ScenarioError(
                f"{probes[0].source} has no message larger than {show_size(largest)}, which does not show "
                "the link's bandwidth. Measure larger sizes too, up to 4 MiB."
            )
    # In a stream of small messages, each follows the last after the sender's overhead.
    gaps = [size * pairs[0] / rate for size, rate in streams[pairs[0]].items() if size <= 64]
    if not times:
        return FittedLink(max(rates), LATENCY, median(gaps) if gaps else MESSAGE_OVERHEAD)
    quickest = min(times.values())
    if not rates:
        notes.append("The bandwidth is that of one message at a time. osu_bw would give the link's own.")
        rates = [size / (time - quickest) for size, time in times.items() if time > 2 * quickest]
    # Latency and bandwidth are a floor under the table, so no measured message may beat them.
    bandwidth = max(*rates, *(size / (time - quickest / 10) for size, time in times.items()))
    start_up = min(time - size / bandwidth for size, time in times.items())
    overhead = min(median(gaps), start_up / 2) if gaps else FittedLink.of(start_up, bandwidth).overhead
    return FittedLink(bandwidth, start_up - overhead, overhead, times)


def _by_size(figures: list[tuple[Probe, float]]) -> dict[int, float]:
    repeats = defaultdict(list)
    for probe, figure in figures:
        repeats[probe.size].append(figure)
    spreads = [max(found) / min(found) for found in repeats.values() if len(found) > 1]
    if len(spreads) > 2 and median(spreads) > _APART:
        names = " and ".join(dict.fromkeys(probe.source for probe, _ in figures))
        raise ScenarioError(
            f"{names}: the rows mix clusters. Messages of one size typically differ {median(spreads):.2f} "
            "times. Calibrate one cluster at a time."
        )
    return {size: median(repeats[size]) for size in sorted(repeats)}
