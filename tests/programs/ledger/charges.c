// Has its cgroup charged for memory that is in no RSS. Usage: charges KIND [FILE]. It prints the bytes after "ready".
#include "common.h"
#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <time.h>

#define AMOUNT (80 * MIB)

static char block[MIB];

static void fill(int file) {
    for (long done = 0; done < AMOUNT; done += MIB)
        require(write(file, block, MIB) == MIB);
}

// The kernel takes a file's pages to be in use once they have been read twice.
static void cache(const char *path, int reads) {
    int file = open(path, O_RDWR);
    fill(file);
    require(!fsync(file));
    for (int pass = 0; pass < reads; pass++)
        for (long offset = 0; offset < AMOUNT; offset += MIB)
            require(pread(file, block, MIB, offset) == MIB);
}

static void pipes(void) {
    for (long done = 0; done < AMOUNT; done += MIB) {
        int ends[2];
        require(!pipe(ends) && fcntl(ends[1], F_SETPIPE_SZ, MIB) == MIB && write(ends[1], block, MIB) == MIB);
    }
}

// Returns the bytes that wait in connections which nobody reads.
static long sockets(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    require(!bind(listener, (void *)&address, length) && !listen(listener, 1));
    require(!getsockname(listener, (void *)&address, &length));
    long sent = 0;
    for (int connections = 0; connections < 400 && sent < AMOUNT / 4; connections++) {
        int client = socket(AF_INET, SOCK_STREAM, 0);
        require(!connect(client, (void *)&address, length) && accept(listener, NULL, NULL) >= 0);
        for (long more; (more = send(client, block, MIB, MSG_DONTWAIT)) > 0;)
            sent += more;
    }
    return sent;
}

// Adds 4 MiB a second to a memory file, by the clock, so that a delay is made up for.
static void *keep_writing(void *unused) {
    int file = memfd_create("uploads", 0);
    struct timespec due;
    clock_gettime(CLOCK_MONOTONIC, &due);
    for (;;) {
        require(write(file, block, MIB / 4) == MIB / 4);
        due.tv_nsec += 62500000;
        due.tv_sec += due.tv_nsec / 1000000000;
        due.tv_nsec %= 1000000000;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
    }
    return NULL;
}

int main(int count, char **words) {
    const char *kind = words[1];
    long bytes = AMOUNT;
    pthread_t writer;
    if (!strcmp(kind, "tmpfs"))
        fill(memfd_create("uploads", 0));
    else if (!strcmp(kind, "growing-tmpfs"))
        require(!pthread_create(&writer, NULL, keep_writing, NULL));
    else if (!strcmp(kind, "written"))
        cache(words[2], 0);
    else if (!strcmp(kind, "reread"))
        cache(words[2], 3);
    else if (!strcmp(kind, "pipes"))
        pipes();
    else
        bytes = sockets();
    char line[40];
    sprintf(line, "ready %ld", bytes);
    while (answer(line))
        ;
}
