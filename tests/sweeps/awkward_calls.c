/* Legal but awkward calls of every collective that `emu tune` writes rules for. It prints each wrong result.

   usage: awkward_calls COUNT...    where a count is the 8-byte elements of a whole vector */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef uint64_t word;
#define WORD MPI_UINT64_T
#define ALL MPI_COMM_WORLD
#define EACH(i, n) for (int i = 0; i < (n); i++)

static int rank, ranks, count, block, in_place, root, commutes;
static word *in, *out;
static MPI_Op then;

/* A word is the map x -> high * x + low. Doing one after another does not commute. */
static word composed(word first, word second) {
    uint32_t high = second >> 32;
    return (word)(high * (uint32_t)(first >> 32)) << 32 | (uint32_t)(high * (uint32_t)first + (uint32_t)second);
}

static void compose(void *first, void *second, int *length, MPI_Datatype *type) {
    EACH(i, *length) ((word *)second)[i] = composed(((word *)first)[i], ((word *)second)[i]);
}

static word input(int of, int at) { return (word)(2 * (of + at) + 3) << 32 | (uint32_t)(1000003 * at + of + 1); }

static word total(int at) {
    word sum = input(0, at);
    EACH(of, ranks - 1) sum = commutes ? sum + input(of + 1, at) : composed(sum, input(of + 1, at));
    return sum;
}

static void begin(void) { EACH(i, count + ranks) out[i] = in[i] = input(rank, i); }

#define EXPECT(name, length, value) \
    EACH(i, length) if (out[i] != (value)) { \
        printf("wrong %s: count %d, in place %d, root %d, rank %d\n", name, count, in_place, root, rank); \
        fflush(stdout); \
        break; \
    }

static void reductions(void) {
    const void *sent = in_place ? MPI_IN_PLACE : in;
    MPI_Op op = commutes ? MPI_SUM : then;
    int shares[ranks], first = 0;
    begin();
    MPI_Allreduce(sent, out, count, WORD, op, ALL);
    EXPECT("allreduce", count, total(i))
    begin();
    MPI_Reduce(rank == root ? sent : in, rank == root ? out : NULL, count, WORD, op, root, ALL);
    EXPECT("reduce", rank == root ? count : 0, total(i))
    begin();
    MPI_Reduce_scatter_block(sent, out, block, WORD, op, ALL);
    EXPECT("reduce_scatter_block", block, total(rank * block + i))
    EACH(of, ranks) shares[of] = block;
    shares[root] = 0;
    shares[(root + 1) % ranks] += count - block * (ranks - 1);
    EACH(of, rank) first += shares[of];
    begin();
    MPI_Reduce_scatter(sent, out, shares, WORD, op, ALL);
    EXPECT("reduce_scatter", shares[rank], total(first + i))
}

/* Odd ranks call a run of words one element. Where MPI ignores a count, each rank gives another. */
static void moves(void) {
    MPI_Datatype vector, run;
    MPI_Type_contiguous(count, WORD, &vector);
    MPI_Type_contiguous(block, WORD, &run);
    MPI_Type_commit(&vector);
    MPI_Type_commit(&run);
    int odd = rank % 2 && block, items = odd ? 1 : block, ignored = rank * rank * 1000, spared;
    MPI_Datatype type = odd ? run : WORD;

    begin();
    MPI_Bcast(out, odd ? 1 : count, odd ? vector : WORD, root, ALL);
    EXPECT("bcast", count, input(root, i))
    begin();
    MPI_Allgather(in_place ? MPI_IN_PLACE : in + rank * block, in_place ? ignored : block, WORD, out, items, type, ALL);
    EXPECT("allgather", ranks * block, input(i / block, i))
    begin();
    MPI_Alltoall(in_place ? MPI_IN_PLACE : in, in_place ? ignored : block, WORD, out, items, type, ALL);
    EXPECT("alltoall", ranks * block, input(i / block, rank * block + i % block))
    begin();
    spared = in_place && rank == root;
    MPI_Gather(spared ? MPI_IN_PLACE : in + rank * block, spared ? ignored : items, type, out, block, WORD, root, ALL);
    EXPECT("gather", rank == root ? ranks * block : 0, input(i / block, i))
    begin();
    MPI_Scatter(in, rank == root ? block : 0, WORD, spared ? MPI_IN_PLACE : out, items, type, root, ALL);
    EXPECT("scatter", spared ? 0 : block, input(root, rank * block + i))
    MPI_Barrier(ALL);
    MPI_Type_free(&vector);
    MPI_Type_free(&run);
}

int main(int words, char **given) {
    MPI_Init(&words, &given);
    MPI_Comm_rank(ALL, &rank);
    MPI_Comm_size(ALL, &ranks);
    MPI_Op_create(compose, 0, &then);
    for (given++; *given; given++) {
        count = atoi(*given);
        block = count / ranks;
        in = malloc((count + ranks) * sizeof(word));
        out = malloc((count + ranks) * sizeof(word));
        EACH(turn, 6) {
            in_place = turn % 2;
            root = turn / 2 * (ranks - 1) / 2;
            for (commutes = 0; commutes < 2; commutes++) reductions();
            moves();
        }
        free(in);
        free(out);
    }
    if (rank == 0) puts("done");
    return MPI_Finalize();
}
