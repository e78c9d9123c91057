/* What the C files share. They use no header of the system, so that they build where there is none. */
#include <stdarg.h>

/* A function of the library. Python fills in the rest when the program first calls it. */
typedef struct {
    const char *name;
    void *run;
    int count;      /* of its arguments */
    unsigned ints;  /* a bit for each that has only 32 bits */
    int question, answer_size; /* if it only asks about a handle, and the answers never change */
} Slot;

long emu_enter(Slot *slot, long first, va_list *rest, void *caller);

/* Every argument in MPI is an integer or a pointer, and Linux passes those alike to a variadic function. */
#define DOOR(name)                                                          \
    long name(long first, ...) {                                            \
        static Slot slot = {#name};                                         \
        va_list rest;                                                       \
        va_start(rest, first);                                              \
        return emu_enter(&slot, first, &rest, __builtin_return_address(0)); \
    }
#define ALIAS(name, door) long name(long, ...) __attribute__((alias(#door)));
/* The loader warns of a variable that is larger than the real library's. The alignment leaves room anyway. */
#define VARIABLE(name) char name[4] __attribute__((aligned(1024)));

typedef struct Thread {
    int depth;           /* of calls into Python */
    int is_program;      /* an executable's own thread, whose clocks read emulated time */
    int is_watched;      /* for loops that wait in a shared window */
    long calls;          /* into Python, so far */
    int clock;           /* of its CPU time, for other threads to read */
    double mark;         /* that time, when its work was last handed over */
    double seen, glanced; /* its work since then, and the host's monotonic clock, at the latest look */
    struct Thread *next; /* among the program's */
} Thread;

typedef struct { long seconds, fraction; } Time;
enum { CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_PROCESS_CPUTIME, CLOCK_THREAD_CPUTIME };
int clock_gettime(int, Time *);

extern void *emu_fill_slot;   /* a Python function; null outside a rank */
extern __thread Thread emu_self;
extern int emu_is_measured;   /* CPU time counts as compute */
extern int emu_cores;         /* that a rank's threads have */
extern double emu_rate;       /* emulated seconds for a second of work; 0 if only Python can tell the time */

double emu_seconds(int clock);
double emu_now(void *caller);
double emu_with_other_threads(double work, int hand_over);
long emu_call(Slot *slot, void *caller, long first, ...);
