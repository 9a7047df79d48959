// relay MICROSECONDS LISTENING_FD PORT
//
// Joins each connection that the inherited socket accepts to PORT on loopback, and holds every byte
// for MICROSECONDS in each direction. It goes on reading meanwhile, so it adds latency as a long cable
// would, and does not limit the rate.

#include "delay.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

// Up to 16 MiB are under way in one direction. Past that the sender waits.
#define CHUNKS 256
#define CHUNK_BYTES 65536

struct direction {
    int from, to;
};

struct chunk {
    int64_t due_ns;
    ssize_t size;
    char bytes[CHUNK_BYTES];
};

static int64_t delay_ns;
static struct sockaddr_in target = {.sin_family = AF_INET};

// Runs until the sender has closed and all is passed on, or the receiver is gone.
static void *carry(void *argument) {
    struct direction *way = argument;
    struct chunk *ring = malloc(CHUNKS * sizeof *ring);
    if (!ring) err(1, "cannot hold a connection's bytes");
    for (uint64_t received = 0, sent = 0, open = true; open || sent < received;) {
        struct chunk *oldest = &ring[sent % CHUNKS], *next = &ring[received % CHUNKS];
        int64_t due_ns = sent < received ? oldest->due_ns : NEVER;
        if (await_input(open && received - sent < CHUNKS ? way->from : -1, due_ns)) {
            next->size = read(way->from, next->bytes, CHUNK_BYTES);
            next->due_ns = now_ns() + delay_ns;
            open = next->size > 0;
            received += open;
        } else if (due_ns <= now_ns()) {
            if (send(way->to, oldest->bytes, oldest->size, MSG_NOSIGNAL) != oldest->size) break;
            sent++;
        }
    }
    shutdown(way->to, SHUT_WR);
    free(ring);
    return NULL;
}

static void *serve(void *argument) {
    int near = (intptr_t)argument, far = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    if (connect(far, (struct sockaddr *)&target, sizeof target) == 0) {
        setsockopt(near, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
        setsockopt(far, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
        struct direction there = {near, far}, back = {far, near};
        pthread_t thread;
        if (pthread_create(&thread, NULL, carry, &back) != 0) errx(1, "cannot start a thread");
        carry(&there);
        pthread_join(thread, NULL);
    }
    close(near);
    close(far);
    return NULL;
}

int main(int count, char **words) {
    if (count != 4) errx(2, "usage: relay MICROSECONDS LISTENING_FD PORT");
    delay_ns = atoll(words[1]) * 1000;
    target.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    target.sin_port = htons(atoi(words[3]));
    wake_on_time();
    for (;;) {
        intptr_t near = accept(atoi(words[2]), NULL, NULL);
        if (near < 0) err(1, "cannot accept a connection");
        pthread_t thread;
        if (pthread_create(&thread, NULL, serve, (void *)near) != 0) errx(1, "cannot start a thread");
        pthread_detach(thread);
    }
}
