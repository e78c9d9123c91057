"""Direct: every rank sends block j to rank j, which sums it and sends it to all.

No partial sum ever travels, so a wide accumulator adds all P values before the next rounding.
Each rank sends 2(P-1) messages and 2n(P-1)/P bytes, in 2 steps.
"""

from emu.algorithms.all_gather.direct import direct as all_gather
from emu.algorithms.reduce_scatter.direct import direct as reduce_scatter
from emu.schedule.group import Group
from emu.schedule.symmetry import Symmetry, shifts
from emu.schedule.views import View
from emu.search.context import Context


def direct(group: Group, data: View) -> None:
    blocks = data.split(group.size)
    reduce_scatter(group, data, blocks)
    all_gather(group, data, blocks)


def symmetry(context: Context) -> Symmetry:
    return shifts(context.layout, granule=context.layout.ranks)
