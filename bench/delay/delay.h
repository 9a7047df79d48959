// What the two programs that add delays share.

#define _GNU_SOURCE
#include <err.h>
#include <poll.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <time.h>

#define NS_PER_S 1000000000
#define NEVER INT64_MAX

static inline int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * NS_PER_S + now.tv_nsec;
}

// By default the kernel may wake a sleeper 50 microseconds late, to save power.
static inline void wake_on_time(void) {
    if (prctl(PR_SET_TIMERSLACK, 1) != 0) err(1, "cannot set the timer slack");
}

// Waits until `fd` has input or the deadline passes, and says whether it has. A negative `fd` never has.
static inline bool await_input(int fd, int64_t deadline_ns) {
    int64_t left_ns = deadline_ns - now_ns();
    if (left_ns <= 0) return false;
    struct timespec left = {left_ns / NS_PER_S, left_ns % NS_PER_S};
    struct pollfd input = {.fd = fd, .events = POLLIN};
    return ppoll(&input, 1, deadline_ns == NEVER ? NULL : &left, NULL) > 0;
}
