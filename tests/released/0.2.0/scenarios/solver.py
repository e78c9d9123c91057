"""An ordinary mpi4py program: one implicit step of the heat equation by conjugate gradients.

The box is cut into slabs, one for each rank.
"""

import argparse

import numpy as np
from mpi4py import MPI

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--grid", type=int, nargs=3, default=(96, 96, 96), help="points along each axis")
parser.add_argument("--iterations", type=int, default=20)
options = parser.parse_args()

line = MPI.COMM_WORLD.Create_cart([MPI.COMM_WORLD.size])
below, above = line.Shift(0, 1)
planes = len(np.array_split(range(options.grid[0]), line.size)[line.rank])
if options.grid[0] < line.size:
    parser.error(f"{line.size} ranks need at least as many planes along the first axis")


def apply_matrix(padded):
    """`padded` has one extra layer all round: zeros at the walls, and the neighbours' planes."""
    line.Sendrecv(padded[-2], above, recvbuf=padded[0], source=below)
    line.Sendrecv(padded[1], below, recvbuf=padded[-1], source=above)
    result = 7 * padded[1:-1, 1:-1, 1:-1]
    for side in (slice(None, -2), slice(2, None)):
        result -= padded[side, 1:-1, 1:-1]
        result -= padded[1:-1, side, 1:-1]
        result -= padded[1:-1, 1:-1, side]
    return result


def dot(first, second):
    total = np.array(np.einsum("ijk,ijk", first, second))
    line.Allreduce(MPI.IN_PLACE, total)
    return float(total)


residual = np.ones((planes, *options.grid[1:]))
solution, padded = np.zeros_like(residual), np.pad(residual, 1)
direction = padded[1:-1, 1:-1, 1:-1]
first = squared = dot(residual, residual)

start = MPI.Wtime()
for _ in range(options.iterations):
    image = apply_matrix(padded)
    step = squared / dot(direction, image)
    solution += step * direction
    residual -= step * image
    previous, squared = squared, dot(residual, residual)
    if squared < 1e-24 * first:
        break
    direction *= squared / previous
    direction += residual
seconds = line.reduce(MPI.Wtime() - start, MPI.MAX)

if line.rank == 0:
    print(f"{line.size} ranks: relative residual {(squared / first) ** 0.5:.6e} after {seconds * 1e3:.3f} ms")
