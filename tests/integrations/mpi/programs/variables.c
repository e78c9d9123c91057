/* Buffers that do or do not fit their variables. The argument names the mistake. */
#include <mpi.h>
#include <string.h>

static double table[3][2];

static void share(void *buffer, int count, MPI_Datatype type) { MPI_Bcast(buffer, count, type, 0, MPI_COMM_WORLD); }

int main(int argc, char **argv) {
    int four[4] = {0};
    struct { double x, y, z; } point = {0};
    MPI_Init(&argc, &argv);
    share(four + 1, strcmp(argv[1], "local") ? 3 : 4, MPI_INT);
    share(table, 6, strcmp(argv[1], "static") ? MPI_DOUBLE : MPI_LONG);
    share(&point.x, 3, MPI_DOUBLE);
    share(four, sizeof four, MPI_BYTE);
    return strcmp(argv[1], "unfinished") ? MPI_Finalize() : 0;
}
