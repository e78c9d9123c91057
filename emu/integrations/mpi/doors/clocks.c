/* An executable's own clocks, which read emulated time, and its sleep, which passes it. */
#include "door.h"

void *dlsym(void *, const char *);
int *__errno_location(void);

/* Python and its threads go on reading the host's clocks. */
#define IS_HOST (!emu_self.is_program || emu_self.depth)
#define REAL(name) ({ static __typeof__(name) *real; real ? real : (real = dlsym((void *)-1, #name)); })
#define CALLER __builtin_return_address(0)

enum { BILLION = 1000000000, CLOCK_REALTIME_COARSE = 5, CLOCK_BOOTTIME = 7, CLOCK_TAI = 11, TIMED_OUT = 110 };
long emu_epoch, emu_boot; /* nanoseconds on the calendar and on the monotonic clock, when the job began */

/* Every reading is later than the last, since programs divide by differences, and wait for a tick. */
static long nanoseconds(void *caller) {
    static long latest;
    int error = *__errno_location();
    double seconds = emu_now(caller);
    long now = seconds < 1e9 ? seconds * 1e9 + 0.5 : 0; /* a job that has failed has no time */
    *__errno_location() = error;
    return latest = now > latest ? now : latest + 1;
}

/* CPU time runs with the clock, as it does under a real library, whose ranks spin while they wait. */
static long start_of(int clock) {
    if (clock == CLOCK_PROCESS_CPUTIME || clock == CLOCK_THREAD_CPUTIME) return 0;
    return clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE || clock == CLOCK_TAI ? emu_epoch : emu_boot;
}

static Time split(long time, int unit) { return (Time){time / BILLION, time % BILLION / unit}; }

int clock_gettime(int clock, Time *time) {
    if (clock < 0 || IS_HOST) return REAL(clock_gettime)(clock, time);
    *time = split(start_of(clock) + nanoseconds(CALLER), 1);
    return 0;
}

int timespec_get(Time *time, int base) {
    if (IS_HOST) return REAL(timespec_get)(time, base);
    *time = split(emu_epoch + nanoseconds(CALLER), 1);
    return base;
}

int gettimeofday(Time *time, void *zone) {
    int error = REAL(gettimeofday)(time, zone);
    if (time && !IS_HOST) *time = split(emu_epoch + nanoseconds(CALLER), 1000);
    return error;
}

long time(long *place) {
    if (IS_HOST) return REAL(time)(place);
    long seconds = (emu_epoch + nanoseconds(CALLER)) / BILLION;
    return place ? *place = seconds : seconds;
}

long clock(void) { return IS_HOST ? REAL(clock)() : nanoseconds(CALLER) / 1000; }

long times(long *ticks) {
    long real = REAL(times)(ticks), tick = BILLION / 100;
    if (IS_HOST) return real;
    long now = nanoseconds(CALLER);
    if (ticks) ticks[0] = now / tick, ticks[1] = 0;
    return (emu_boot + now) / tick;
}

int getrusage(int who, Time *usage) {
    int error = REAL(getrusage)(who, usage);
    if (!error && who >= 0 && !IS_HOST) usage[0] = split(nanoseconds(CALLER), 1000), usage[1] = split(0, 1);
    return error;
}

/* Returns how much of it has yet to pass on the host. */
static long pass_time(long duration, void *caller) {
    static Slot slot = {"emu_sleeps"};
    return emu_call(&slot, caller, duration);
}

int nanosleep(const Time *duration, Time *rest) {
    if (IS_HOST || !duration || (unsigned long)duration->seconds >= BILLION || (unsigned long)duration->fraction >= BILLION)
        return REAL(nanosleep)(duration, rest); /* for ever, or an error */
    Time left = split(pass_time(duration->seconds * BILLION + duration->fraction, CALLER), 1);
    return REAL(nanosleep)(&left, rest);
}

int clock_nanosleep(int clock, int is_deadline, const Time *time, Time *rest) {
    if (IS_HOST) return REAL(clock_nanosleep)(clock, is_deadline, time, rest);
    long left = time->seconds * BILLION + time->fraction;
    if (is_deadline) left -= start_of(clock) + nanoseconds(CALLER);
    Time duration = split(left > 0 ? left : 0, 1);
    return nanosleep(&duration, is_deadline ? 0 : rest) ? *__errno_location() : 0;
}

int usleep(unsigned microseconds) {
    Time duration = split(microseconds * 1000L, 1);
    return nanosleep(&duration, 0);
}

unsigned sleep(unsigned seconds) {
    Time duration = {seconds, 0};
    return nanosleep(&duration, &duration) ? duration.seconds : 0;
}

/* A deadline comes from an emulated clock, and the system would hold it against the host's. A condition
   variable does not say which clock it has, but the calendar's readings are far larger than the other's. */
static int wait_until(void *condition, void *mutex, int clock, const Time *deadline, void *caller) {
    int pthread_cond_timedwait(void *, void *, const Time *), pthread_cond_clockwait(void *, void *, int, const Time *);
    int own = clock >= 0 ? clock : deadline->seconds > emu_epoch / BILLION / 2 ? CLOCK_REALTIME : CLOCK_MONOTONIC;
    Time host = *deadline;
    long left = 0;
    if (!IS_HOST && deadline->seconds < 8L * BILLION) { /* a later one means never */
        left = deadline->seconds * BILLION + deadline->fraction - start_of(own) - nanoseconds(caller);
        REAL(clock_gettime)(own, &host);
        host = split(host.seconds * BILLION + host.fraction + (left > 0 ? left : 0), 1);
    }
    int error = clock < 0 ? REAL(pthread_cond_timedwait)(condition, mutex, &host)
                          : REAL(pthread_cond_clockwait)(condition, mutex, clock, &host);
    if (error == TIMED_OUT && left > 0) pass_time(left, caller);
    return error;
}

int pthread_cond_timedwait(void *condition, void *mutex, const Time *deadline) {
    return wait_until(condition, mutex, -1, deadline, CALLER);
}

int pthread_cond_clockwait(void *condition, void *mutex, int clock, const Time *deadline) {
    return wait_until(condition, mutex, clock, deadline, CALLER);
}
