"""The timer's event loop. Here are the flat tables that all its parts work on.

Written once: `emu/timing/compiled.py` runs this same source under Numba for large schedules. So it uses only
loops, numbers and table cells, and gives the same bits either way.
"""

from typing import Any, NamedTuple


class Tables(NamedTuple):
    role: Any  # per operation
    lane_of: Any  # counted, as `match` is, from the first row of its call
    match: Any  # the other end of a message or a signal, or -1. Where several wait for one, they form a list.
    seconds: Any
    memory: Any
    work_flow: Any
    local_latency: Any
    when: Any  # per operation, and after those per operation and later lap
    held_by: Any  # likewise: the kind of resource that held back its work, and its message, for longest
    message_flow: Any  # per message between nodes
    link_bytes: Any
    latency: Any
    lane: Any  # per lane, integers. A lane is in one operation at a time, so all that changes is kept here.
    flow: Any  # per lane, integers: the flow that it has under way, which goes by the lane's number
    motion: Any  # likewise
    found_flows: Any  # scratch for sharing
    rated: Any  # the flows that this sharing has given a rate
    heap_lane: Any  # at most one pending event per lane, ordered by time and then by lane
    heap_time: Any
    lap: Any  # per operation of a rolled call, which has its timer to itself; otherwise empty
    longer: Any  # as `Rolled.longer`. For such laps, the costs go on with those of `Costs.longer`.
    core: Any  # per rank: the first and the last lane in its queue
    speed: Any  # per rank: how fast its core runs, normally 1
    last_in_line: Any  # per route: that of one pair's messages, or of one rank's work. Its lanes take turns.
    route_first: Any  # these three are the columns of `Routes`
    route_link: Any
    route_weight: Any
    hop: Any  # per link on the route of a flow under way. Rows are reused, so they stay in the host's cache.
    weight: Any  # per hop: the share of the flow's rate that the link carries
    vacant: Any  # per length of a route: the first of a list of unused runs of so many hops
    link: Any  # per resource, integers. To this loop, cores and memories are links too.
    room: Any  # per link
    pool: Any  # per link
    changed: Any  # links whose flows or capacity changed since rates were last shared
    found_links: Any  # scratch for sharing
    open_links: Any
    count: Any
    now: Any

    @property
    def are_tables(self) -> bool:
        """They keep the promises that `emu.common.compiling.are_tables` lists."""
        return True


# What an operation does, as far as time goes: work on the core, and then nothing, a signal inside the
# node or a message on the network; or wait for one of those, and then work.
WORK, GIVE, TRANSMIT, TAKE = range(4)
NEW, WAITING, DUE, QUEUED, WORKING, STREAMING, FLOWING, DONE = range(8)  # its stages

# Columns of lane. Four are rows: its present and last operation, its next message, and its call's first.
# AT_CORE and IN_FLOW are the lane behind it in those queues. SHIFT is how much further on its costs are.
AT, LAST, MESSAGE, BASE, RANK, IS_MAIN, STAGE, AT_CORE, IN_FLOW, HEAP_AT, SHIFT, LAP = range(12)
STARTED, WORKED, MOVED, ENDED = range(4)  # when; MOVED: a message set out, or arrived
# Columns of lap. A later lap's row is ROW + LENGTH * lap. The last two are set where a lane's lap ends.
ROW, LENGTH, LONGER_AT, LAPS, MESSAGES = range(5)
HEAD, TAIL = range(2)  # core
SEEN, BOTTLENECK, HOLDER, LEADER, FIRST_HOP, END_HOP, IS_RATED, PARENT, ELDER, YOUNGER = range(10)  # flow
LEFT, SPEED, SINCE, RATE, OFFER, LEAD = range(6)  # motion. Its bytes move at SPEED, which is RATE rounded.
LINK, OWNER, PREVIOUS, NEXT = range(4)  # hop: the flows of a link form a list
# Columns of link. USERS take USED of it between them, and it is the bottleneck of so many as it LIMITS.
FIRST, POOL, RESERVING, USERS, LIMITS, OPEN, VISITED, FREED, IS_CHANGED, KIND, CROWDED = range(11)
CAPACITY, USED, SPARE, OPEN_WEIGHT = range(4)  # room
WEIGHT, PACE, CEILING, OFFERED, CLOCK, READ_AT = range(6)  # pool
HEAP_SIZE, HOLE, CHANGES, ROUND, LINKS, FLOWS, RATED, HOPS, POOLS, COPIES_OVERLAP = range(10)  # count
