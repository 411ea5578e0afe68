// Workloads for the reserved, committed and resident metrics.

STEP char *reserves(void) {
    return keep(mmap(NULL, 256 * MIB, PROT_NONE, ANONYMOUS, -1, 0));
}

STEP void commits(char *start, long bytes) {
    check(mprotect(start, bytes, READ_WRITE));
}

STEP void decommits(char *start, long bytes) {
    keep(mmap(start, bytes, PROT_NONE, ANONYMOUS | MAP_FIXED, -1, 0));
}

STEP void maps_over(char *start, long bytes) {
    keep(mmap(start, bytes, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0));
}

STEP char *maps(long bytes) {
    return keep(mmap(NULL, bytes, READ_WRITE, ANONYMOUS, -1, 0));
}

STEP void grows(char *start, long from, long to) {
    keep(mremap(start, from, to, MREMAP_MAYMOVE));
}

STEP void breaks(void) {
    keep(sbrk(3 * MIB));
    keep(sbrk(-MIB));
}

STEP char *attaches(long bytes) {
    int id = shmget(IPC_PRIVATE, bytes, 0600);
    char *start = keep(shmat(id, NULL, 0));
    check(shmctl(id, IPC_RMID, NULL));
    return start;
}

STEP void fails(void) {
    check(mmap(NULL, 1L << 60, READ_WRITE, ANONYMOUS, -1, 0) != MAP_FAILED);
}

STEP void layers(void) {
    char *heap = reserves();
    commits(heap, 64 * MIB);
    decommits(heap + 8 * MIB, 16 * MIB);
    check(mprotect(heap + 32 * MIB, 4 * MIB, PROT_NONE) || munmap(heap + 60 * MIB, 10 * MIB));
    maps_over(heap + 40 * MIB, 2 * MIB);
    check(munmap(heap + 1, MIB) != -1);
    grows(maps(5 * MIB), 5 * MIB, 12 * MIB);
    breaks();
    attaches(6 * MIB);
    check(shmdt(attaches(7 * MIB)));
    fails();
    keep(heap);
}

STEP void touches_half(void) {
    touch(map_aligned(128 * MIB, READ_WRITE), 64 * MIB);
    keep(answer);
}

STEP void touches_huge_pages(void) {
    char *start = map_aligned(96 * MIB, READ_WRITE);
    madvise(start, 96 * MIB, MADV_HUGEPAGE);
    touch(start, 96 * MIB);
    keep(start);
}

STEP void only_reads(void) {
    volatile char *start = map_aligned(32 * MIB, READ_WRITE);
    for (long offset = 0; offset < 32 * MIB; offset += page_size)
        check(start[offset]);
}

STEP void reads_then_writes(void) {
    volatile char *start = map_aligned(24 * MIB, READ_WRITE);
    for (long offset = 0; offset < 24 * MIB; offset += page_size)
        start[offset] = start[offset] + 1;
}

STEP void populates(void) {
    keep(mmap(NULL, 20 * MIB, READ_WRITE, ANONYMOUS | MAP_POPULATE, -1, 0));
}

STEP void lets_the_kernel_write(void) {
    FILE *zeros = keep(fopen("/dev/zero", "r"));
    check(read(fileno(zeros), map_aligned(28 * MIB, READ_WRITE), 28 * MIB) != 28 * MIB);
}

STEP void gives_back(void) {
    char *start = map_aligned(64 * MIB, READ_WRITE);
    touch(start, 64 * MIB);
    check(madvise(start, 32 * MIB, MADV_DONTNEED));
}

STEP void writes_again_after_fork(void) {
    char *start = map_aligned(16 * MIB, READ_WRITE);
    touch(start, 16 * MIB);
    if (fork() == 0)
        _exit(0);
    wait(NULL);
    touch(start, 16 * MIB);
    keep(start);
}

STEP void touches_first_part(char *start) {
    touch(start, 40 * MIB);
    keep(start);
}

STEP void touches_second_part(char *start) {
    touch(start + 40 * MIB, 80 * MIB);
    keep(start);
}

STEP void pages(void) {
    writes_again_after_fork();
    reads_then_writes();
    only_reads();
    touches_half();
    touches_huge_pages();
    populates();
    lets_the_kernel_write();
    gives_back();
    char *shared = map_aligned(120 * MIB, READ_WRITE);
    touches_first_part(shared);
    touches_second_part(shared);
    keep(shared);
}

STEP void brief(void) {
    touches_huge_pages();
    populates();
    touches_half();
    _exit(0);
}

// The arguments are megabytes to touch, half of them from malloc, and the number of mappings to spread the rest over.
STEP void large(void) {
    long half = atol(arguments[2]) * MIB / 2, count = atol(arguments[3]), each = half / count * 2 & -page_size;
    for (long used = 0; used < half; used += 5000) {
        memset(keep(malloc(5000)), 1, 5000);
        void *hole = keep(malloc(2000));
        if (used % 500000 == 0)
            keep(malloc(16));
        free(hole);
    }
    char *start = maps(count * each);
    madvise(start, count * each, MADV_NOHUGEPAGE);
    for (long i = 0; i < count; i += 2) {
        touch(start + i * each, each);
        check(mprotect(start + (i + 1) * each, each, PROT_READ));
    }
    keep(malloc(64 * MIB));
    struct mallinfo2 own = mallinfo2();
    answer[0] = own.uordblks + own.hblkhd;
}

// Each kind of call succeeds once, and fails once.
STEP void every(void) {
    char *start = maps(4 * MIB), *hole = start + 3 * MIB;
    touch(start, MIB);
    check(munmap(hole, MIB) || mprotect(start + MIB, MIB, PROT_READ) || madvise(start, MIB, MADV_DONTNEED));
    fails();
    check(!munmap(start + 1, 1) || !mprotect(hole, MIB, PROT_READ) || !madvise(hole, MIB, MADV_DONTNEED));
    check(mremap(hole, MIB, 2 * MIB, 0) != MAP_FAILED);
    grows(start, MIB, 8 * MIB);
}

// Mappings of every kind whose places the kernel chooses, of which some are moved, cut or left out for failing.
STEP void scatter(void) {
    unsigned seed = atoi(arguments[2]);
    int file = open("/proc/self/exe", O_RDONLY), memory = memfd_create("scatter", 0);
    for (int i = 0; i < 600; i++) {
        long bytes = rand_r(&seed) % 2 ? (1 + rand_r(&seed) % 4) * 2 * MIB : 1 + rand_r(&seed) % (5 * MIB);
        long offset = rand_r(&seed) % 2 * (rand_r(&seed) % 600) * page_size;
        char *hint = rand_r(&seed) % 4 ? NULL : (char *)0x300000000000 + rand_r(&seed) % (64 * MIB);
        int kinds[][2] = {{ANONYMOUS, -1}, {MAP_SHARED | MAP_ANONYMOUS, -1}, {MAP_PRIVATE, file}, {MAP_SHARED, memory}};
        int *kind = kinds[rand_r(&seed) % 4];
        char *start = keep(mmap(hint, bytes, PROT_READ, kind[0], kind[1], kind[1] < 0 ? 0 : offset));
        check(mmap(NULL, bytes, READ_WRITE, MAP_SHARED, file, 0) != MAP_FAILED);
        if (kind == kinds[0] && rand_r(&seed) % 2)
            start = keep(mremap(start, bytes, 2 * bytes, MREMAP_MAYMOVE));
        // Were the mapping thought to lie elsewhere, this would leave the wrong size.
        check(munmap(start, (1 + rand_r(&seed) % bytes) / page_size * page_size ?: page_size));
    }
}

// Random calls in a window of its own, many of which fail. Answers with the window's bounds.
STEP void shuffle(void) {
    const long PAGES = 2048;
    char *window = (char *)0x200000000000;
    unsigned seed = atoi(arguments[2]);
    for (int i = 0; i < 5000; i++) {
        char *start = window + rand_r(&seed) % PAGES * page_size, *other = window + rand_r(&seed) % PAGES * page_size;
        long bytes = 1 + rand_r(&seed) % (24 * page_size), new_bytes = 1 + rand_r(&seed) % (24 * page_size);
        int protection = rand_r(&seed) % 2 ? READ_WRITE : PROT_NONE;
        // A call that runs into a hole may fail halfway, which only a census can see.
        int is_mapped = msync(start, bytes, MS_ASYNC) == 0;
        switch (rand_r(&seed) % 7) {
        case 0:
        case 1:
            mmap(start, bytes, protection, ANONYMOUS | MAP_FIXED, -1, 0);
            break;
        case 2:
            munmap(start, bytes);
            break;
        case 3:
            check(is_mapped && mprotect(start, bytes, protection));
            break;
        case 4:
            // Before Linux 6.1 a move from nowhere fails only after it has unmapped its destination.
            if (msync(start, page_size, MS_ASYNC) == 0)
                mremap(start, page_size, new_bytes, MREMAP_MAYMOVE | MREMAP_FIXED, other);
            break;
        case 5:
            mremap(start, bytes, new_bytes, 0);
            break;
        default:
            mmap(start, bytes, protection, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
        }
    }
    answer[0] = (long)window;
    answer[1] = (long)window + 2 * PAGES * page_size;
}
