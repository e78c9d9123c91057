/* The one way into Python, and the clock. The doors themselves are generated, one line for each name. */
#include "door.h"

int PyGILState_Ensure(void);
void PyGILState_Release(int), Py_DecRef(void *), PyErr_Print(void), _exit(int);
void *PyLong_FromLong(long), *PyFloat_FromDouble(double);
void *PyObject_Vectorcall(void *, void **, unsigned long, void *);
void *memcpy(void *, const void *, unsigned long);
long PyLong_AsLong(void *);
int strcmp(const char *, const char *), dprintf(int, const char *, ...);

void *const MPI_UNWEIGHTED = (void *)2, *const MPI_WEIGHTS_EMPTY = (void *)3;
void *MPIR_C_MPI_UNWEIGHTED = (void *)2, *MPIR_C_MPI_WEIGHTS_EMPTY = (void *)3;
void *MPI_F_STATUS_IGNORE, *MPI_F_STATUSES_IGNORE, *MPI_F08_STATUS_IGNORE, *MPI_F08_STATUSES_IGNORE;
int mpipriv1_[3]; /* MPICH's common block with MPI_BOTTOM, MPI_IN_PLACE and MPI_STATUS_IGNORE */

void *emu_fill_slot;
__thread Thread emu_self;
int emu_is_measured, emu_cores = 1;
double emu_rate;
long emu_era = 1; /* it goes up whenever a communicator or a datatype stops being valid */
static Thread *main_thread;
static double reading_cost;
static double known_time = -1; /* the emulated time when work was last handed over, if we have asked since */

double emu_seconds(int clock) {
    Time time = {0, 0};
    clock_gettime(clock, &time);
    return time.seconds + time.fraction * 1e-9;
}

/* Two readings with nothing between them differ by a cost that is not the program's work. */
void emu_prepare(void) {
    main_thread = &emu_self;
    reading_cost = 1;
    for (int trial = 0; trial < 64; trial++) {
        double first = emu_seconds(CLOCK_THREAD_CPUTIME), cost = emu_seconds(CLOCK_THREAD_CPUTIME) - first;
        if (cost < reading_cost) reading_cost = cost;
    }
}

/* The CPU clock takes a system call, which lasts longer than the code between two small calls. No thread can
   have slept in so brief a gap, so the monotonic clock will do. */
static double work_done(int hand_over) {
    double now = emu_seconds(CLOCK_MONOTONIC), gap = now - emu_self.glanced, work = emu_self.seen + gap;
    if (gap > 5e-6) {
        double used = emu_seconds(CLOCK_THREAD_CPUTIME) - emu_self.mark - reading_cost;
        if (used < work) work = used; /* both are upper bounds */
        now = emu_seconds(CLOCK_MONOTONIC);
    }
    emu_self.seen = hand_over ? 0 : work;
    emu_self.glanced = now;
    return emu_with_other_threads(work > 0 ? work : 0, hand_over);
}

double emu_left(void) { return emu_self.mark; }
double emu_main_left(void) { return main_thread->depth ? __builtin_inf() : main_thread->mark; }

/* A program may trap floating-point exceptions, or flush small numbers to zero. Python expects neither. */
static unsigned swap_float_mode(unsigned mode) {
#ifdef __x86_64__
    unsigned before = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr(mode);
    return before;
#else
    return mode;
#endif
}

static long call_python(void *function, void **arguments, int count) {
    void *result = PyObject_Vectorcall(function, arguments, count, 0);
    if (!result) {
        PyErr_Print();
        _exit(1);
    }
    long value = PyLong_AsLong(result);
    Py_DecRef(result);
    while (count) Py_DecRef(arguments[--count]);
    return value;
}

/* In a library's constructor, which runs before the ranks exist, or in a fork that the program has made.
   The constructors of MPI's C++ classes ask whether MPI is running, and a fork may run the rank's exit handlers. */
static long answer_outside_rank(Slot *slot, long first) {
    if (!strcmp(slot->name, "MPI_Initialized") || !strcmp(slot->name, "MPI_Finalized")) return *(int *)first = 0;
    if (!strcmp(slot->name, "MPI_Finalize")) return 0;
    dprintf(2, "error: a fork of a rank, or a library that is being loaded, cannot call %s\n", slot->name);
    _exit(1);
    return 1;
}

static long enter_python(Slot *slot, long first, va_list *rest, void *caller) {
    Thread *self = &emu_self;
    self->depth++;
    double work = emu_is_measured ? work_done(1) : 0;
    unsigned mode = swap_float_mode(0x1F80);
    int state = PyGILState_Ensure();
    if (!self->calls++) PyGILState_Ensure(); /* so that Python keeps its record of this thread */

    void *arguments[3 + 32];
    if (!slot->run) call_python(emu_fill_slot, (arguments[0] = PyLong_FromLong((long)slot), arguments), 1);
    arguments[0] = PyFloat_FromDouble(self->mark);
    arguments[1] = PyFloat_FromDouble(self->mark + work);
    arguments[2] = PyLong_FromLong((long)caller);
    for (int at = 0; at < slot->count; at++) {
        long value = at ? va_arg(*rest, long) : first;
        arguments[3 + at] = PyLong_FromLong(slot->ints >> at & 1 ? (int)value : value);
    }
    long result = call_python(slot->run, arguments, 3 + slot->count);

    PyGILState_Release(state);
    swap_float_mode(mode);
    known_time = -1;
    if (emu_is_measured) {
        self->mark = emu_seconds(CLOCK_THREAD_CPUTIME);
        self->glanced = emu_seconds(CLOCK_MONOTONIC);
    }
    self->depth--;
    return result;
}

/* mpi4py asks about the communicator and the datatype around every call, so the last answers are kept. */
static long ask(Slot *slot, long first, va_list *rest, void *caller) {
    static __thread struct { long handle, era, answers[2]; } kept[8];
    __typeof__(*kept) *known = &kept[slot->question];
    long handle = slot->ints & 1 ? (int)first : first, era = emu_era;
    void *places[2];
    va_list again;
    va_copy(again, *rest);
    for (int at = 0; at < slot->count - 1; at++)
        if (!(places[at] = va_arg(again, void *))) return enter_python(slot, first, rest, caller);
    int is_known = known->handle == handle && known->era == era;
    long error = is_known ? 0 : enter_python(slot, first, rest, caller);
    if (error) return error;
    for (int at = 0; at < slot->count - 1; at++)
        if (is_known) memcpy(places[at], &known->answers[at], slot->answer_size);
        else memcpy(&known->answers[at], places[at], slot->answer_size);
    known->handle = handle;
    known->era = era;
    return 0;
}

long emu_enter(Slot *slot, long first, va_list *rest, void *caller) {
    if (!emu_fill_slot) return answer_outside_rank(slot, first);
    return (slot->answer_size ? ask : enter_python)(slot, first, rest, caller);
}

long emu_call(Slot *slot, void *caller, long first, ...) {
    va_list rest;
    va_start(rest, first);
    return emu_enter(slot, first, &rest, caller);
}

/* Between two calls only the program's work passes time, so only the first reading has to ask. */
double emu_now(void *caller) {
    static Slot slot = {"emu_read_clock"};
    static __thread double latest;
    double time = known_time;
    if (time < 0 || !emu_rate) {
        emu_call(&slot, caller, (long)&time);
        return known_time = latest = emu_rate && latest > time ? latest : time;
    }
    emu_self.depth++;
    time += emu_rate * work_done(0);
    emu_self.depth--;
    return latest = time > latest ? time : latest;
}

#define ALSO(name, function) double name(void) __attribute__((alias(#function)));
double MPI_Wtime(void) { return emu_now(__builtin_return_address(0)); }
double MPI_Wtick(void) { return 1e-9; }
ALSO(PMPI_Wtime, MPI_Wtime) ALSO(mpi_wtime_, MPI_Wtime) ALSO(pmpi_wtime_, MPI_Wtime)
ALSO(PMPI_Wtick, MPI_Wtick) ALSO(mpi_wtick_, MPI_Wtick) ALSO(pmpi_wtick_, MPI_Wtick)
