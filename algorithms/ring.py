"""Ring: reduce-scatter, then all-gather, round the ranks in order.

Patarasuk and Yuan, "Bandwidth optimal all-reduce algorithms for clusters of workstations", 2009.
With P ranks and n bytes, each rank sends 2(P-1) messages and 2n(P-1)/P bytes.
"""

from emu.algorithms.group import Group
from emu.algorithms.phases import all_gather, reduce_scatter
from emu.algorithms.views import View


def ring(group: Group, data: View) -> None:
    blocks = data.split(group.size)
    reduce_scatter(group, blocks)
    all_gather(group, blocks)
