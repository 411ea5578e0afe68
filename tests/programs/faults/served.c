// Runs a program from a file system that can be made to hang. Usage: served FOLDER PROGRAM [ARGUMENT...]
//
// In a mount namespace of its own, it mounts a FUSE file system on FOLDER whose one file is PROGRAM, and executes that.
// The server is its only child. Stopping the child hangs the file system, and the child ends with the program.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define FILE_NODE 2

static int device;
static int program;
static char request[1 << 18];
static char contents[1 << 20];

static void reply(int error, const void *body, size_t length) {
    struct fuse_out_header header = {sizeof header + length, -error, ((struct fuse_in_header *)request)->unique};
    struct iovec parts[] = {{&header, sizeof header}, {(void *)body, length}};
    if (writev(device, parts, 2) < 0 && errno != ENOENT)
        exit(1);
}

// No answer may be cached, so even fstat needs the server.
static struct fuse_attr attributes(uint64_t node) {
    mode_t type = node == FILE_NODE ? S_IFREG : S_IFDIR;
    return (struct fuse_attr){.ino = node, .size = lseek(program, 0, SEEK_END), .mode = type | 0755, .nlink = 1};
}

static void answer(const struct fuse_in_header *header, const void *body) {
    const struct fuse_read_in *range = body;
    switch (header->opcode) {
    case FUSE_INIT:
        return reply(0, &(struct fuse_init_out){.major = 7, .minor = 27, .max_write = 4096},
                     sizeof(struct fuse_init_out));
    case FUSE_LOOKUP:
        if (strcmp(body, "program"))
            return reply(ENOENT, NULL, 0);
        return reply(0, &(struct fuse_entry_out){.nodeid = FILE_NODE, .attr = attributes(FILE_NODE)},
                     sizeof(struct fuse_entry_out));
    case FUSE_GETATTR:
        return reply(0, &(struct fuse_attr_out){.attr = attributes(header->nodeid)}, sizeof(struct fuse_attr_out));
    case FUSE_STATFS:
        return reply(0, &(struct fuse_statfs_out){}, sizeof(struct fuse_statfs_out));
    case FUSE_OPEN:
        return reply(0, &(struct fuse_open_out){.open_flags = FOPEN_KEEP_CACHE}, sizeof(struct fuse_open_out));
    case FUSE_READ:
        return reply(0, contents, pread(program, contents, range->size, range->offset));
    case FUSE_FLUSH:
    case FUSE_RELEASE:
        return reply(0, NULL, 0);
    case FUSE_FORGET:
    case FUSE_BATCH_FORGET:
    case FUSE_INTERRUPT:
        return;
    default:
        return reply(ENOSYS, NULL, 0);
    }
}

int main(int count, char **words) {
    device = open("/dev/fuse", O_RDWR | O_CLOEXEC);
    program = open(words[2], O_RDONLY | O_CLOEXEC);
    char options[100];
    sprintf(options, "fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other", device);
    if (unshare(CLONE_NEWNS) || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
        mount("served", words[1], "fuse", 0, options))
        return perror("cannot mount"), 1;
    if (!fork()) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        close(STDIN_FILENO);
        close(STDOUT_FILENO);
        while (read(device, request, sizeof request) > 0 || errno == EINTR)
            answer((void *)request, request + sizeof(struct fuse_in_header));
        return 0;
    }
    char path[4096];
    snprintf(path, sizeof path, "%s/program", words[1]);
    execv(path, words + 2);
    return perror("cannot execute"), 1;
}
