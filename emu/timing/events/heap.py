"""The heap of events. It is our own because an event's time changes whenever its flow's rate does."""

from emu.timing.events import HEAP_AT, HEAP_SIZE, HOLE, Tables


def schedule(t: Tables, n: int, time: float) -> None:
    """Set, or move, the event of lane n."""
    at = t.lane[n, HEAP_AT]
    if at < 0 and t.count[HOLE]:  # a step only adds events, so none moves while there is a hole
        at = t.count[HOLE] = 0
    elif at < 0:
        at = t.count[HEAP_SIZE]
        t.count[HEAP_SIZE] += 1
    sift(t, at, n, time)


def close_hole(t: Tables) -> None:
    size = t.count[HEAP_SIZE] - 1
    t.count[HEAP_SIZE], t.count[HOLE] = size, 0
    if size:
        sift(t, 0, t.heap_lane[size], t.heap_time[size])


def sift(t: Tables, at: int, n: int, time: float) -> None:
    """Put an event into the hole at `at`, moving the hole up or down to where it belongs."""
    lane, heap, times, size = t.lane, t.heap_lane, t.heap_time, t.count[HEAP_SIZE]
    while True:
        other = (at - 1) // 2
        if at == 0 or times[other] < time or (times[other] == time and heap[other] < n):
            break
        heap[at], times[at] = heap[other], times[other]
        lane[heap[at], HEAP_AT] = at
        at = other
    while 2 * at + 1 < size:
        other = 2 * at + 1
        if other + 1 < size:  # with no branch on which child is earlier, since that cannot be foreseen
            left, right = times[other], times[other + 1]
            other += (right < left) | ((right == left) & (heap[other + 1] < heap[other]))
        if time < times[other] or (time == times[other] and n < heap[other]):
            break
        heap[at], times[at] = heap[other], times[other]
        lane[heap[at], HEAP_AT] = at
        at = other
    heap[at], times[at] = n, time
    lane[n, HEAP_AT] = at
