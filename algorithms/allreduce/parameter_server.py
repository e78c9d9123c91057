"""Parameter server: each of k ranks owns a shard, and all ranks push to them and pull from them.

A server takes in P-1 pushes of n/k bytes.
All ranks together send 2k(P-1) messages and 2n(P-1) bytes, in 2 steps.
"""

from functools import partial

from emu.schedule.group import Group
from emu.schedule.views import View
from emu.search.context import Choice, Context
from emu.search.parameters import Ranges, halvings, whole


def parameter_server(group: Group, data: View, *, servers: int = 1) -> None:
    shards = {number * group.size // servers: shard for number, shard in enumerate(data.split(servers))}
    own = shards.pop(group.rank, None)
    # Each rank starts with the next server to its right, so that not all push to the same one at once.
    order = sorted(shards, key=lambda server: (server - group.rank) % group.size)
    for server in order:
        group.send(shards[server], server)
    if own is not None:
        _serve(group, own)
    for server in reversed(order):
        group.receive(shards[server], server)


def _serve(group: Group, shard: View) -> None:
    for step in range(1, group.size):
        group.receive_reduce(shard, (group.rank - step) % group.size)
    for step in range(1, group.size):
        group.send(shard, (group.rank + step) % group.size)


def choose(context: Context, *, servers: int = 1) -> Choice:
    servers = whole("servers", servers, 1, context.layout.ranks, "the number of ranks")
    return Choice(partial(parameter_server, servers=servers), {"servers": servers})


def ranges(context: Context) -> Ranges:
    return {"servers": halvings(context.layout.ranks)[::-1]}
