"""Parameter server: each of k ranks owns a shard, and all ranks push to them and pull from them.

A server takes in P-1 pushes of n/k bytes.
All ranks together send 2k(P-1) messages and 2n(P-1) bytes, in 2 steps.
"""

from functools import partial

import numpy as np

from emu.schedule.group import Group
from emu.schedule.phases import others
from emu.schedule.views import View
from emu.search.context import Choice, Context
from emu.search.parameters import Ranges, halvings, whole


def parameter_server(group: Group, data: View, *, servers: int = 1) -> None:
    shards, owners = data.split(servers), np.arange(servers) * group.size // servers
    # Each rank starts with the next server to its right, so that not all push to the same one at once.
    order = np.argsort((owners - group.rank) % group.size)
    serves = owners[order[0]] == group.rank
    remote = order[1:] if serves else order
    with group._steps(len(remote)) as each:
        each.send(shards[remote], owners[remote])
    if serves:
        _serve(group, shards[order.item(0)])
    with group._steps(len(remote)) as each:
        each.receive(shards[remote[::-1]], owners[remote[::-1]])


def _serve(group: Group, shard: View) -> None:
    peers = others(group)
    with group._steps(len(peers)) as each:
        each.receive(shard, peers[::-1], reduce=True)
    with group._steps(len(peers)) as each:
        each.send(shard, peers)


def choose(context: Context, *, servers: int = 1) -> Choice:
    servers = whole("servers", servers, 1, context.layout.ranks, "the number of ranks")
    return Choice(partial(parameter_server, servers=servers), {"servers": servers})


def ranges(context: Context) -> Ranges:
    return {"servers": halvings(context.layout.ranks)[::-1]}
