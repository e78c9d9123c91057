"""The timer's event loop. Here are the flat tables that all its parts work on.

Written once: `emu/timing/compiled.py` runs this same source under Numba for large schedules. So it uses only
loops, numbers and table cells, and gives the same bits either way.
"""

from typing import Any, NamedTuple


class Tables(NamedTuple):
    role: Any  # per operation
    lane_of: Any  # counted, as `match` is, from the first row of its call
    match: Any  # the other end of a message or a signal, or -1
    seconds: Any
    memory: Any
    work_flow: Any
    local_latency: Any
    when: Any
    held_by: Any  # the kind of resource that held back its work, and its message, for longest
    message_flow: Any  # per message between nodes
    link_bytes: Any
    latency: Any
    lane: Any  # per lane, integers. A lane is in one operation at a time, so all that changes is kept here.
    heap_lane: Any  # at most one pending event per lane, ordered by time and then by lane
    heap_time: Any
    core: Any  # per rank
    speed: Any  # per rank: how fast its core runs, normally 1
    flow: Any  # per flow, integers: the messages on one route, or one rank's work on one route
    motion: Any  # per flow
    hop: Any  # per flow and link on its route
    weight: Any  # per hop: the share of the flow's rate that the link carries
    link: Any  # per resource, integers. To this loop, cores and memories are links too.
    room: Any  # per link
    pool: Any  # per link
    changed: Any  # links whose flows or capacity changed since rates were last shared
    found_links: Any  # scratch for sharing
    open_links: Any
    found_flows: Any
    count: Any
    now: Any


# What an operation does, as far as time goes: work on the core, and then nothing, a signal inside the
# node or a message on the network; or wait for one of those, and then work.
WORK, GIVE, TRANSMIT, TAKE = range(4)
NEW, WAITING, DUE, QUEUED, WORKING, STREAMING, FLOWING, DONE = range(8)  # its stages

# Columns of lane. Four are rows: its present and last operation, its next message, and its call's first.
AT, LAST, MESSAGE, BASE, RANK, IS_MAIN, STAGE, AT_CORE, IN_FLOW, HEAP_AT = range(10)
STARTED, WORKED, MOVED, ENDED = range(4)  # when; MOVED: a message set out, or arrived
# Columns of flow. It begins, as core does, with a queue of lanes. IN_FLOW, or AT_CORE, is the lane behind.
HEAD, TAIL, SEEN, BOTTLENECK, HOLDER, LEADER, FIRST_HOP, END_HOP = range(8)
LEFT, RATE, SINCE, OFFER, LEAD = range(5)  # motion
LINK, OWNER, PREVIOUS, NEXT = range(4)  # hop: the flows of a link form a list
FIRST, OPEN, VISITED, FREED, IS_CHANGED, KIND, CROWDED, POOL, RESERVING = range(9)  # link
CAPACITY, SPARE, OPEN_WEIGHT, RESERVED = range(4)  # room
WEIGHT, PACE, CEILING, OFFERED, CLOCK, READ_AT = range(6)  # pool
HEAP_SIZE, HOLE, CHANGES, ROUND, LINKS, FLOWS, COPIES_OVERLAP = range(7)  # count
