/* Finds out that a rank with a shared window waits there: it yields its core, or it spins with no call at all. */
#include "door.h"

void *dlsym(void *, const char *), *memcpy(void *, const void *, unsigned long);
int memcmp(const void *, const void *, unsigned long), *__errno_location(void);
int sigaction(int, void *, void *), __libc_current_sigrtmax(void);
int timer_create(int, void *, void **), timer_settime(void *, int, Time *, Time *);

static int is_watching;

int sched_yield(void) {
    static Slot slot = {"emu_yielded"};
    static int (*real)(void);
    if (is_watching && emu_self.is_watched && !emu_self.depth) return emu_call(&slot, __builtin_return_address(0), 0), 0;
    if (!real) real = dlsym((void *)-1, "sched_yield");
    return real();
}

/* Every few milliseconds of CPU time. Work is handed over only once a later tick has shown that it was work. */
void emu_tick(int is_unchanged, void *place) {
    static Slot ticked = {"emu_ticked"}, spun = {"emu_spun"};
    static double latest;
    static long calls_then = -1;
    static int spins;
    if (emu_self.depth) return;
    emu_self.depth++;
    double now = emu_seconds(CLOCK_THREAD_CPUTIME), since = now - latest;
    emu_self.depth--;
    if (since < 1e-4) return; /* this tick fell due during the last, so the program has not run since */
    emu_self.glanced = 0; /* so that the next call goes by the mark */
    if (calls_then != emu_self.calls) {
        spins = 0;
    } else if (is_unchanged) {
        emu_self.mark = now;
        emu_call(&spun, place, !spins++);
    } else {
        spins = 0;
        emu_self.mark += since;
        emu_call(&ticked, place, 0);
        emu_self.mark -= since;
    }
    emu_self.depth++;
    latest = emu_seconds(CLOCK_THREAD_CPUTIME);
    emu_self.depth--;
    calls_then = emu_self.calls;
}

/* Code that Python needs too, such as malloc, must not be interrupted by Python. */
struct { char *start, *end; } emu_not_to_interrupt[16];

static void on_tick(int number, void *information, char *context) {
    static char before[1024];
    char registers[1024] = {0}, *place;
#ifdef __x86_64__
    memcpy(registers, context + 40, 16 * 8);
    memcpy(registers + 256, *(char **)(context + 224) + 160, 16 * 16);
    place = *(char **)(context + 168);
#else
    memcpy(registers, context + 184, 32 * 8);
    memcpy(registers + 256, context + 480, 32 * 16);
    place = *(char **)(context + 440);
#endif
    for (int at = 0; at < 16; at++)
        if (emu_not_to_interrupt[at].start <= place && place < emu_not_to_interrupt[at].end) return;
    int error = *__errno_location(), is_unchanged = !memcmp(registers, before, sizeof before);
    memcpy(before, registers, sizeof before);
    emu_tick(is_unchanged, place + 1);
    *__errno_location() = error;
}

void emu_watch_for_spins(int on) {
    static void *timer;
    static int has_timer;
    if (!has_timer++) {
        enum { WITH_CONTEXT = 4, RESTART = 0x10000000, TO_THREAD = 4 };
        int number = __libc_current_sigrtmax() - 3, gettid(void);
        struct { void *handler; long mask[16]; int flags; void *unused; } action = {on_tick, {0}, WITH_CONTEXT | RESTART};
        struct { long value; int number, how, thread, unused[11]; } event = {0, number, TO_THREAD, gettid()};
        sigaction(number, &action, 0);
        timer_create(CLOCK_THREAD_CPUTIME, &event, &timer);
        emu_self.is_watched = 1;
    }
    Time period[2] = {{0, on * 2000000}, {0, on * 2000000}};
    timer_settime(timer, 0, period, 0);
    is_watching = on;
}
