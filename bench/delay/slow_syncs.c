// slow_syncs MICROSECONDS COMMAND...
//
// Becomes COMMAND, each of whose syncs first waits MICROSECONDS. Syncs of several threads wait side by side.
//
// A seccomp filter reports the syncs to a child, which lets each go on when it is due, and dies with
// COMMAND. That needs Linux 5.19 and no privilege. A preloaded library would miss a Go program's system
// calls, and a tracer would also stop a program at each signal and new thread.

#include "delay.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define WAITING_MAX 256
#define REPORT(call)                                                                                         \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF)

// Returns the descriptor on which this process's syncs are reported.
static int intercept_syncs(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        REPORT(SYS_fsync),
        REPORT(SYS_fdatasync),
        REPORT(SYS_sync_file_range),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    // Without the second flag, a signal would make a sync start its wait again.
    int flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0) err(1, "cannot give up new privileges");
    int reports = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &filter);
    if (reports < 0) err(1, "cannot intercept syncs, which needs seccomp and Linux 5.19");
    return reports;
}

static _Noreturn void delay_syncs(int reports, int64_t delay_ns) {
    uint64_t ids[WAITING_MAX];
    int64_t dues_ns[WAITING_MAX];
    wake_on_time();
    for (uint64_t held = 0, freed = 0;;) {
        int64_t due_ns = freed < held ? dues_ns[freed % WAITING_MAX] : NEVER;
        if (await_input(held - freed < WAITING_MAX ? reports : -1, due_ns)) {
            struct seccomp_notif sync = {0};
            // This fails if a signal has taken the caller away meanwhile.
            if (ioctl(reports, SECCOMP_IOCTL_NOTIF_RECV, &sync) != 0) continue;
            ids[held % WAITING_MAX] = sync.id;
            dues_ns[held++ % WAITING_MAX] = now_ns() + delay_ns;
        } else if (due_ns <= now_ns()) {
            struct seccomp_notif_resp go_on = {
                .id = ids[freed++ % WAITING_MAX],
                .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE,
            };
            ioctl(reports, SECCOMP_IOCTL_NOTIF_SEND, &go_on);
        }
    }
}

int main(int count, char **words) {
    if (count < 3) errx(2, "usage: slow_syncs MICROSECONDS COMMAND...");
    int reports = intercept_syncs();
    pid_t command = getpid(), child = fork();
    if (child < 0) err(1, "cannot fork");
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() != command) return 0;
        delay_syncs(reports, atoll(words[1]) * 1000);
    }
    execvp(words[2], &words[2]);
    err(1, "cannot run %s", words[2]);
}
