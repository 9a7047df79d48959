// Preloaded into a node to break its disk and its clocks, so that nxkv needs no hooks of its own.
// The test steers it through a file that both map. See shim.rs.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

// In the order of `Field` in shim.rs.
struct control {
    _Atomic int64_t wall_clock_offset_s;
    _Atomic int64_t syncs_stall;
    _Atomic int64_t syncs_fail;
    _Atomic int64_t disk_full;
    // The process dies at this many more writes, syncs and renames in snapshots/. 0 is never.
    _Atomic int64_t snapshot_writes_left;
    // The same for reads.
    _Atomic int64_t snapshot_reads_left;
    // Each copy of a key of SLOW_KEY_BYTES takes this much longer.
    _Atomic int64_t key_delay_ms;
    // Counts the calls that were stalled, failed or died in.
    _Atomic int64_t hits;
};

// Other libraries' constructors can call in before ours has run.
static struct control idle;
static struct control *control = &idle;
static char data_dir[PATH_MAX];
// The clock that NTP slews gains this much from the start of the process.
static int64_t slew_percent, started_ns;

__attribute__((constructor)) static void start(void) {
    int fd = open(getenv("SHIM_CONTROL"), O_RDWR);
    void *mapped = mmap(NULL, sizeof idle, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (mapped == MAP_FAILED) abort();
    close(fd);
    snprintf(data_dir, sizeof data_dir, "%s/", getenv("SHIM_DATA_DIR"));
    control = mapped;

    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    started_ns = now.tv_sec * 1000000000 + now.tv_nsec;
    slew_percent = atoi(getenv("SHIM_SLEW_PERCENT") ?: "0");
}

// The function that `name` would be without this library.
#define NEXT(name)                                                                                           \
    ({                                                                                                       \
        static __typeof__(&name) _Atomic next;                                                               \
        if (!next) next = dlsym(RTLD_NEXT, #name);                                                           \
        next;                                                                                                \
    })

static int path_is_under(const char *path, const char *part) {
    size_t length = strlen(data_dir);
    return strncmp(path, data_dir, length) == 0 && strncmp(path + length, part, strlen(part)) == 0;
}

// Whether a file's path within the data directory starts with `part`.
static int is_under(int fd, const char *part) {
    char link[32], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof path - 1) > 0 && path_is_under(path, part);
}

static void count_down(_Atomic int64_t *left) {
    if (--*left > 0) return;
    control->hits++;
    raise(SIGKILL);
}

static int fail(int error) {
    control->hits++;
    errno = error;
    return -1;
}

static int before_write(int fd) {
    if (control->snapshot_writes_left > 0 && is_under(fd, "snapshots"))
        count_down(&control->snapshot_writes_left);
    return control->disk_full && is_under(fd, "") ? fail(ENOSPC) : 0;
}

static int before_sync(int fd) {
    if (control->snapshot_writes_left > 0 && is_under(fd, "snapshots"))
        count_down(&control->snapshot_writes_left);
    if (control->syncs_stall && is_under(fd, "")) {
        control->hits++;
        while (control->syncs_stall)
            usleep(2000);
    }
    return control->syncs_fail && is_under(fd, "") ? fail(EIO) : 0;
}

static void before_read(int fd) {
    if (control->snapshot_reads_left > 0 && is_under(fd, "snapshots"))
        count_down(&control->snapshot_reads_left);
}

ssize_t write(int fd, const void *bytes, size_t length) {
    return before_write(fd) ?: NEXT(write)(fd, bytes, length);
}

ssize_t writev(int fd, const struct iovec *parts, int count) {
    return before_write(fd) ?: NEXT(writev)(fd, parts, count);
}

ssize_t pwrite64(int fd, const void *bytes, size_t length, off64_t offset) {
    return before_write(fd) ?: NEXT(pwrite64)(fd, bytes, length, offset);
}

int fsync(int fd) {
    return before_sync(fd) ?: NEXT(fsync)(fd);
}

int fdatasync(int fd) {
    return before_sync(fd) ?: NEXT(fdatasync)(fd);
}

int rename(const char *from, const char *to) {
    if (control->snapshot_writes_left > 0 && path_is_under(to, "snapshots"))
        count_down(&control->snapshot_writes_left);
    return NEXT(rename)(from, to);
}

ssize_t read(int fd, void *bytes, size_t length) {
    before_read(fd);
    return NEXT(read)(fd, bytes, length);
}

ssize_t pread64(int fd, void *bytes, size_t length, off64_t offset) {
    before_read(fd);
    return NEXT(pread64)(fd, bytes, length, offset);
}

// As in shim.rs. A stored key has a few bytes more.
#define SLOW_KEY_BYTES 3000

// A state that fits in sled's cache is read without a system call, but each key is copied.
void *memcpy(void *to, const void *from, size_t length) {
    if (length >= SLOW_KEY_BYTES && length < SLOW_KEY_BYTES + 16)
        for (int64_t ms = 0; ms < control->key_delay_ms; ms += 10)
            usleep(10000);
    return memmove(to, from, length);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = NEXT(clock_gettime)(clock, time);
    if (result == 0 && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE))
        time->tv_sec += control->wall_clock_offset_s;
    if (result == 0 && clock == CLOCK_MONOTONIC && slew_percent) {
        int64_t ns = time->tv_sec * 1000000000 + time->tv_nsec;
        ns += (ns - started_ns) / 100 * slew_percent;
        *time = (struct timespec){ns / 1000000000, ns % 1000000000};
    }
    return result;
}
