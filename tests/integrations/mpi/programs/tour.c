/* Each part checks its own results, and the first argument names the part. Run it on four ranks, two to a node. */
#define _GNU_SOURCE
#include <fenv.h>
#include <mpi.h>
#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition) if (!(condition)) { fprintf(stderr, "line %d: %s\n", __LINE__, #condition); exit(9); }
#define WORLD MPI_COMM_WORLD
/* MPI-1's names, which Open MPI's header hides and its library still has */
#undef MPI_Type_extent
#undef MPI_Type_hvector
int MPI_Type_extent(MPI_Datatype, MPI_Aint *), MPI_Type_hvector(int, int, MPI_Aint, MPI_Datatype, MPI_Datatype *);

static int rank, size, deleted;

static void append(void *lower, void *upper, int *count, MPI_Datatype *type) {
    CHECK(*type == MPI_INT);
    int shift = 10, *digits = upper;
    while (shift <= *digits) shift *= 10;
    *digits += *(int *)lower * shift;
}

static int note_deletion(MPI_Comm comm, int key, void *value, void *state) { return deleted += (long)value, 0; }

static void calls(void) {
    int left = (rank + size - 1) % size, right = (rank + 1) % size, got[4] = {0}, count, flag, index;
    MPI_Status status[2];
    MPI_Request requests[2] = {MPI_REQUEST_NULL};
    MPI_Irecv(got, 4, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &requests[1]);
    MPI_Send(&rank, 1, MPI_INT, right, 5, WORLD);
    MPI_Waitany(2, requests, &index, status);
    MPI_Get_count(status, MPI_INT, &count);
    CHECK(index == 1 && requests[1] == MPI_REQUEST_NULL && got[0] == left && count == 1);
    CHECK(status[0].MPI_SOURCE == left && status[0].MPI_TAG == 5);
    MPI_Recv(got, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, status);
    CHECK(status[0].MPI_SOURCE == MPI_PROC_NULL);

    MPI_Op op;
    MPI_Op_create(append, 0, &op);
    got[0] = rank + 1;
    MPI_Allreduce(MPI_IN_PLACE, got, 1, MPI_INT, op, WORLD);
    CHECK(got[0] == 1234);
    struct { double value; int rank; } best = {rank % 3, rank};
    MPI_Allreduce(MPI_IN_PLACE, &best, 1, MPI_DOUBLE_INT, MPI_MAXLOC, WORLD);
    CHECK(best.value == 2 && best.rank == 2);
    int ones[] = {1, 1, 1, 1}, places[] = {3, 2, 1, 0}; /* only the root's arguments count */
    if (rank) MPI_Gatherv(&rank, 1, MPI_INT, NULL, (int *)8, (int *)8, MPI_DATATYPE_NULL, 0, WORLD);
    else MPI_Gatherv(&rank, 1, MPI_INT, got, ones, places, MPI_INT, 0, WORLD);
    CHECK(rank || (got[0] == 3 && got[3] == 0));

    MPI_Datatype column;
    MPI_Aint extent;
    MPI_Type_hvector(2, 1, 8, MPI_INT, &column);
    MPI_Type_commit(&column);
    MPI_Type_extent(column, &extent);
    int pairs[3] = {rank, -1, rank};
    MPI_Bcast(pairs, 1, column, 3, WORLD);
    CHECK(extent == 12 && pairs[0] == 3 && pairs[1] == -1 && pairs[2] == 3);
    CHECK(MPI_Type_f2c(MPI_Type_c2f(column)) == column && MPI_Comm_f2c(MPI_Comm_c2f(WORLD)) == WORLD);

    int key, *limit, class;
    MPI_Comm copy;
    MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &limit, &flag);
    CHECK(flag && *limit >= 32767);
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, note_deletion, &key, NULL);
    MPI_Comm_set_attr(WORLD, key, (void *)7);
    MPI_Comm_dup(WORLD, &copy);
    MPI_Comm_set_errhandler(copy, MPI_ERRORS_RETURN);
    MPI_Error_class(MPI_Send(got, 1, MPI_INT, size, 0, copy), &class);
    MPI_Comm stale = copy;
    MPI_Comm_rank(copy, &count);
    MPI_Comm_free(&copy);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK(count == rank && MPI_Comm_rank(stale, &count) != MPI_SUCCESS);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    CHECK(class == MPI_ERR_RANK && deleted == 7 && copy == MPI_COMM_NULL);

    MPI_Win window;
    long *counter, one = 1, ticket;
    MPI_Win_allocate(sizeof *counter, sizeof *counter, MPI_INFO_NULL, WORLD, &counter, &window);
    *counter = 0;
    MPI_Barrier(WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
    MPI_Fetch_and_op(&one, &ticket, MPI_LONG, 0, 0, MPI_SUM, window);
    MPI_Win_unlock(0, window);
    MPI_Win_free(&window);

    MPI_File file;
    CHECK(MPI_File_open(WORLD, "absent", MPI_MODE_RDONLY, MPI_INFO_NULL, &file) != MPI_SUCCESS);
    MPI_File_open(WORLD, "tickets", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file);
    MPI_File_write_at_all(file, ticket * sizeof(int), &rank, 1, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_read_all(file, got, 4, MPI_INT, status);
    MPI_File_close(&file);
    CHECK(got[0] + got[1] + got[2] + got[3] == 6 && file == MPI_FILE_NULL);

    char line[MPI_MAX_PROCESSOR_NAME] = "", host[64];
    MPI_Get_processor_name(line, &count);
    gethostname(host, sizeof host);
    CHECK(!strcmp(line, host) && !getenv("EMU_PYTHON") && system("exit 3") == 3 << 8);
    if (!fork()) exit(0); /* its end is not the rank's */
    wait(NULL);
    if (fgets(line, sizeof line, stdin)) printf("read %s", line);
}

static double seconds(int clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

/* As the OSU benchmarks do: half of a round trip, and a window of messages that one reply ends. */
static void clocks(void) {
    static char data[1 << 20];
    struct timeval before, after;
    gettimeofday(&before, NULL);
    double began = MPI_Wtime(), monotonic = seconds(CLOCK_MONOTONIC);
    for (int trip = 0; trip < 10 && rank % 2 == 0; trip++) {
        if (!rank) MPI_Send(data, 1, MPI_CHAR, 2, 0, WORLD);
        MPI_Recv(data, 1, MPI_CHAR, 2 - rank, 0, WORLD, MPI_STATUS_IGNORE);
        if (rank) MPI_Send(data, 1, MPI_CHAR, 0, 0, WORLD);
    }
    double between = MPI_Wtime();
    MPI_Request requests[8];
    if (rank % 2 == 0) {
        for (int n = 0; n < 8; n++)
            if (rank) MPI_Irecv(data, sizeof data, MPI_CHAR, 0, 0, WORLD, &requests[n]);
            else MPI_Isend(data, sizeof data, MPI_CHAR, 2, 0, WORLD, &requests[n]);
        MPI_Waitall(8, requests, MPI_STATUSES_IGNORE);
        if (rank) MPI_Send(data, 1, MPI_CHAR, 0, 0, WORLD);
        else MPI_Recv(data, 1, MPI_CHAR, 2, 0, WORLD, MPI_STATUS_IGNORE);
    }
    double rate = rank % 2 ? 0 : 8 * sizeof data / (MPI_Wtime() - between);
    usleep(20000);
    gettimeofday(&after, NULL);
    printf("%g %g %g %g %g %g\n", (between - began) / 20, rate, MPI_Wtime() - began, seconds(CLOCK_MONOTONIC) - monotonic,
           after.tv_sec - before.tv_sec + 1e-6 * (after.tv_usec - before.tv_usec), (double)clock() / CLOCKS_PER_SEC);
    for (time_t start = time(NULL); !rank && time(NULL) == start;) continue;
}

static void *receive_later(void *unused) {
    int token;
    usleep(300000);
    MPI_Sendrecv(&rank, 1, MPI_INT, rank ^ 1, 1, &token, 1, MPI_INT, rank ^ 1, 2, WORLD, MPI_STATUS_IGNORE);
    return NULL;
}

/* Each thread works for 50 ms of the host's CPU time, which only a negative clock still reads. */
static void threads(void) {
    double began = MPI_Wtime();
    int cores = omp_get_max_threads(), token;
#pragma omp parallel num_threads(4)
    {
        clockid_t own;
        pthread_getcpuclockid(pthread_self(), &own);
        for (double end = seconds(own) + 0.05; seconds(own) < end;) continue;
    }
    printf("%d %g\n", cores, MPI_Wtime() - began);
    pthread_t helper;
    pthread_create(&helper, NULL, receive_later, NULL);
    MPI_Recv(&token, 1, MPI_INT, rank ^ 1, 1, WORLD, MPI_STATUS_IGNORE); /* no deadlock: a helper will send */
    MPI_Send(&rank, 1, MPI_INT, rank ^ 1, 2, WORLD);
    pthread_join(helper, NULL);
}

/* A node's first rank sets a flag after 5 ms, 10 ms and 15 ms. The other waits in three ways. */
static void flags(void) {
    MPI_Comm node;
    MPI_Win window;
    MPI_Aint bytes;
    volatile int *flag;
    int unit;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Win_allocate_shared(rank % 2 ? 0 : sizeof *flag, 1, MPI_INFO_NULL, node, &flag, &window);
    MPI_Win_shared_query(window, 0, &bytes, &unit, &flag);
    double began = MPI_Wtime();
    for (int round = 1; round <= 3; round++) {
        if (rank % 2 == 0) usleep(5000), *flag = round;
        if (round == 1) while (*flag < 1) sched_yield();
        if (round == 2) while (*flag < 2) MPI_Win_sync(window);
        if (round == 3) while (*flag < 3) continue;
        printf("%g ", MPI_Wtime() - began);
    }
    MPI_Win_free(&window);
}

static void finalize(void) { MPI_Finalize(); }

int main(int argc, char **argv) {
    int level;
    double value = 1;
    MPI_Init_thread(&argc, &argv, strcmp(argv[1], "threads") ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE, &level);
    atexit(finalize);
    feenableexcept(FE_INVALID | FE_DIVBYZERO);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
#define PART(name) if (!strcmp(argv[1], #name))
    PART(calls) calls();
    PART(clocks) clocks();
    PART(threads) threads();
    PART(flags) flags();
    PART(deadlock) MPI_Recv(&value, 1, MPI_DOUBLE, rank ^ 1, 0, WORLD, MPI_STATUS_IGNORE);
    PART(mismatch) MPI_Bcast(&value, 1, MPI_DOUBLE, rank / 3, WORLD);
    PART(fatal) MPI_Send(&value, 1, MPI_DOUBLE, rank == 1 ? 9 : MPI_PROC_NULL, 0, WORLD);
    PART(abort) rank == 2 ? MPI_Abort(WORLD, 42) : MPI_Barrier(WORLD);
    PART(crash) rank == 3 ? printf("last words\n"), *(volatile int *)(long)level = 1 : MPI_Barrier(WORLD);
    PART(unknown) rank ? MPI_Barrier(WORLD) : MPI_T_finalize();
    return 0;
}
