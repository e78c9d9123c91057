"""Times a schedule that need not be a collective."""

from emu.numerics.precision import Precision
from emu.scenario.faults import Fault
from emu.schedule.recording import record
from emu.timing.conditions import Conditions
from emu.timing.pricing import price
from emu.timing.timeline import play
from tests.algorithms.plans import goal
from tests.machine.networks import machine


def timeline(write, size, cluster, faults=()):
    """`write` on a vector of this many bytes."""
    built = machine(**cluster)
    schedule = record(write, built.layout, goal(built.layout.ranks, size // 4))
    costs = price(schedule, built, Precision(), 4 * schedule.count[schedule.network_sends])
    return play(costs, Conditions(built, [Fault.read(fault, "faults") for fault in faults], 0))


def seconds(write, size, cluster, faults=()):
    return timeline(write, size, cluster, faults).seconds


def messages(*pairs):
    """Each pair's first rank sends its whole vector to the second."""

    def write(world, data):
        for source, target in pairs:
            if world.rank == source:
                world.send(data, target)
            if world.rank == target:
                world.receive(data, source)

    return write
