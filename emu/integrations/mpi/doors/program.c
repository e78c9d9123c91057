/* What an executable gets from the preloaded library: a start inside a rank, and threads whose work is seen.

   The executable itself becomes the launcher. Before any of its own code runs, it turns into Python, which
   forks the ranks. Each rank then goes on where the executable left off. */
#include "door.h"

void *dlsym(void *, const char *), *malloc(unsigned long), free(void *), _exit(int);
char *getenv(const char *);
int Py_BytesMain(int, char **), on_exit(void (*)(int, void *), void *), setvbuf(void *, char *, int, long);
int __cxa_atexit(void (*)(void), void *, void *), __register_atfork(void *, void *, void (*)(void), void *);
int pthread_getcpuclockid(long, int *), pthread_mutex_lock(void *), pthread_mutex_unlock(void *);
int pthread_key_create(unsigned *, void (*)(void *)), pthread_setspecific(unsigned, void *);
int snprintf(char *, unsigned long, const char *, ...);
long pthread_self(void);
extern void *stdout;

#define REAL(name) ((__typeof__(name) *)dlsym((void *)-1, #name))

static struct { void *main, *init, *fini, (*unload)(void), *stack; int argc; char **argv; } start;

int __libc_start_main(void *main, int argc, char **argv, void *init, void *fini, void (*unload)(void), void *stack) {
    char *words[] = {getenv("EMU_PYTHON"), "-P", "-c", getenv("EMU_PYTHON_CODE"), 0};
    if (!words[0]) return REAL(__libc_start_main)(main, argc, argv, init, fini, unload, stack);
    start = (__typeof__(start)){main, init, fini, unload, stack, argc, argv};
    _exit(Py_BytesMain(4, words));
    return 1;
}

/* A program with a Python of its own inside, such as LAMMPS, must not end ours. */
void Py_Finalize(void) {}
int Py_FinalizeEx(void) { return 0; }

/* The program's threads */

int emu_follows_threads; /* any of them may call MPI */
static Thread *threads;
static int thread_count;
static double ended_work, longest_ended; /* of threads that ended since work was last handed over */
static long lock[8];
static unsigned ending;

static void add_this_thread(void) {
    pthread_getcpuclockid(pthread_self(), &emu_self.clock);
    emu_self.mark = emu_seconds(CLOCK_THREAD_CPUTIME);
    pthread_mutex_lock(lock);
    emu_self.next = threads;
    threads = &emu_self;
    thread_count++;
    pthread_mutex_unlock(lock);
    emu_self.is_program = 1;
}

static void tell_of_threads(int change) {
    static Slot slot = {"emu_threads_changed"};
    if (emu_follows_threads) emu_call(&slot, 0, change);
}

static void remove_this_thread(void *unused) {
    tell_of_threads(-1);
    emu_self.is_program = 0;
    pthread_mutex_lock(lock);
    double work = emu_seconds(CLOCK_THREAD_CPUTIME) - emu_self.mark;
    ended_work += work;
    if (work > longest_ended) longest_ended = work;
    for (Thread **link = &threads; *link; link = &(*link)->next)
        if (*link == &emu_self) {
            *link = emu_self.next;
            break;
        }
    thread_count--;
    pthread_mutex_unlock(lock);
}

/* Threads that work side by side take as long as the busiest, or as their sum takes on the rank's cores. */
double emu_with_other_threads(double work, int hand_over) {
    if (thread_count < 2 && !ended_work) return work;
    pthread_mutex_lock(lock);
    double total = work + ended_work, longest = work > longest_ended ? work : longest_ended;
    for (Thread *thread = threads; thread; thread = thread->next) {
        if (thread == &emu_self || thread->depth) continue;
        double now = emu_seconds(thread->clock), more = now - thread->mark;
        total += more;
        if (more > longest) longest = more;
        if (hand_over) thread->mark = now, thread->seen = 0;
    }
    if (hand_over) ended_work = longest_ended = 0;
    pthread_mutex_unlock(lock);
    return longest > total / emu_cores ? longest : total / emu_cores;
}

typedef struct { void *(*run)(void *), *argument; } Task;

static void *run_thread(void *given) {
    Task task = *(Task *)given;
    free(given);
    add_this_thread();
    pthread_setspecific(ending, &emu_self);
    return task.run(task.argument);
}

int pthread_create(long *thread, void *attributes, void *(*run)(void *), void *argument) {
    if (!emu_self.is_program || emu_self.depth) return REAL(pthread_create)(thread, attributes, run, argument);
    Task *task = malloc(sizeof *task);
    *task = (Task){run, argument};
    tell_of_threads(1);
    int error = REAL(pthread_create)(thread, attributes, run_thread, task);
    if (error) {
        free(task);
        tell_of_threads(-1);
    }
    return error;
}

/* A rank */

static void leave(int status, void *unused) {
    static Slot slot = {"emu_exit"};
    if (emu_fill_slot) emu_call(&slot, 0, status);
    emu_self.is_program = 0;
}

static void stop_being_a_rank(void) {
    emu_fill_slot = 0; /* another thread may have held Python's lock */
    emu_self.is_program = emu_self.is_watched = 0;
}

/* The rank reports its end after the program's own exit handlers, which may call MPI, and before the
   libraries are unloaded, which Python needs. */
void emu_run_program(void) {
    setvbuf(stdout, 0, 1 /* by lines */, 0);
    if (start.unload) __cxa_atexit(start.unload, 0, 0);
    on_exit(leave, 0);
    __register_atfork(0, 0, stop_being_a_rank, 0);
    pthread_key_create(&ending, remove_this_thread);
    __typeof__(__libc_start_main) *run = REAL(__libc_start_main);
    add_this_thread();
    run(start.main, start.argc, start.argv, start.init, start.fini, 0, start.stack);
}

int emu_node;

int gethostname(char *name, unsigned long room) {
    if (!emu_self.is_program || emu_self.depth) return REAL(gethostname)(name, room);
    return snprintf(name, room, "node%d", emu_node) < room ? 0 : -1;
}

int uname(char fields[][65]) {
    int error = REAL(uname)(fields);
    if (!error && emu_self.is_program && !emu_self.depth) gethostname(fields[1], sizeof *fields);
    return error;
}
