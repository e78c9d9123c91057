/* Heat spreads through a plate from its hot top edge. Each rank has a strip of rows, and in each of Jacobi's
   steps it exchanges its edge rows with its neighbours.  Usage: heat [ROWS [COLUMNS [STEPS]]] */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int all_rows = argc > 1 ? atoi(argv[1]) : 1024, columns = argc > 2 ? atoi(argv[2]) : 2048;
    int steps = argc > 3 ? atoi(argv[3]) : 50, rows = (all_rows + ranks - 1 - rank) / ranks;
    int above = rank ? rank - 1 : MPI_PROC_NULL, below = rank + 1 < ranks ? rank + 1 : MPI_PROC_NULL;

    double(*old)[columns] = calloc(rows + 2, sizeof *old), (*new)[columns] = calloc(rows + 2, sizeof *new);
    for (int column = 0; column < columns && !rank; column++) old[0][column] = new[0][column] = 100;

    MPI_Barrier(MPI_COMM_WORLD);
    double began = MPI_Wtime(), change = 0;
    for (int step = 0; step < steps; step++) {
        MPI_Request requests[4];
        MPI_Irecv(old[0], columns, MPI_DOUBLE, above, 0, MPI_COMM_WORLD, &requests[0]);
        MPI_Irecv(old[rows + 1], columns, MPI_DOUBLE, below, 0, MPI_COMM_WORLD, &requests[1]);
        MPI_Isend(old[1], columns, MPI_DOUBLE, above, 0, MPI_COMM_WORLD, &requests[2]);
        MPI_Isend(old[rows], columns, MPI_DOUBLE, below, 0, MPI_COMM_WORLD, &requests[3]);
        MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);

        change = 0;
        for (int row = 1; row <= rows; row++)
            for (int at = 1; at < columns - 1; at++) {
                new[row][at] = (old[row - 1][at] + old[row + 1][at] + old[row][at - 1] + old[row][at + 1]) / 4;
                change += new[row][at] - old[row][at];
            }
        MPI_Allreduce(MPI_IN_PLACE, &change, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        double(*spare)[columns] = old;
        old = new;
        new = spare;
    }
    if (!rank) printf("%d ranks: residual %.6e after %.3f ms\n", ranks, change, 1e3 * (MPI_Wtime() - began));
    return MPI_Finalize();
}
