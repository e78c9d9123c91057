"""Two all-reduces to start from. Each is called once per rank, and only writes down what that rank does."""

import emu


def my_ring(world, data):
    """The ring, step by step."""
    size, me = world.size, world.rank
    blocks = data.split(size)
    right, left = (me + 1) % size, (me - 1) % size
    for step in range(size - 1):  # after this, rank r has the whole sum of block r + 1
        world.send(blocks[(me - step) % size], right)
        world.receive_reduce(blocks[(me - step - 1) % size], left)
    for step in range(size - 1):
        world.send(blocks[(me + 1 - step) % size], right)
        world.receive(blocks[(me - step) % size], left)


def torus(world, data, *, width=4):
    """Rings along the rows of a grid of ranks, and then along its columns on one block each."""
    if world.size % width:
        raise ValueError(f"rows of {width} do not fit {world.size} ranks")
    first = world.rank - world.rank % width
    row = world.subgroup(range(first, first + width))
    column = world.subgroup(range(world.rank % width, world.size, width))
    blocks = data.split(row.size)
    pieces = blocks[row.rank].split(column.size)
    emu.reduce_scatter(row, blocks)
    emu.reduce_scatter(column, pieces)
    emu.all_gather(column, pieces)
    emu.all_gather(row, blocks)
