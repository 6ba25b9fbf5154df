// Does things a known number of times.
//   counted faults N    touches N fresh pages
//   counted writes N    writes `watched` N times
//   counted threads N   starts N idle threads, says "ready", and waits to be killed
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

volatile long watched = 1;

static void *idle(void *unused) {
    for (;;) pause();
    return unused;
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    long count = atol(argv[2]), page = sysconf(_SC_PAGESIZE);
    if (!strcmp(argv[1], "faults")) {
        volatile char *memory = mmap(0, count * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        madvise((void *)memory, count * page, MADV_NOHUGEPAGE);
        for (long i = 0; i < count; i++) memory[i * page] = 1;
    } else if (!strcmp(argv[1], "writes")) {
        for (long i = 0; i < count; i++) watched = i;
    } else {
        pthread_t thread;
        pthread_attr_t small;
        pthread_attr_init(&small);
        pthread_attr_setstacksize(&small, 128 << 10);
        for (long i = 0; i < count; i++)
            if (pthread_create(&thread, &small, idle, 0)) return 1;
        puts("ready");
        fflush(stdout);
        idle(0);
    }
    return 0;
}
