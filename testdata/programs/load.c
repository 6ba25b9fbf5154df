/* Loads for a recorder. Usage: load MODE COUNT, where MODE is one of the names in main. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noinline))

volatile unsigned long sink;

static long thread_microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

KEEP void burn(long microseconds) {
    long end = thread_microseconds() + microseconds;
    while (thread_microseconds() < end)
        for (int i = 0; i < 50000; i++) sink += i;
}

static char *page(int protection) {
    return mmap(0, getpagesize(), protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

#define FAULTS(name)                                 \
    KEEP void name(long count) {                     \
        volatile char *p = page(PROT_WRITE);         \
        while (count--) {                            \
            *p = sizeof #name;                       \
            madvise((char *)p, 1, MADV_DONTNEED);    \
        }                                            \
    }
FAULTS(many_faults)
FAULTS(one_fault)

static void faults(long count) {
    one_fault(1);
    many_faults(count);
}

static void *brief_thread(void *seed) {
    usleep(200000 + (long)seed % 1000 * 2000);
    burn(300);
    return 0;
}

/* Keeps `count` threads alive, each for a second or so, until it is killed. */
static void threads(long count) {
    pthread_t *all = calloc(count, sizeof *all);
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 256 << 10);
    for (long i = 0;; i++) {
        if (i >= count) pthread_join(all[i % count], 0);
        if (pthread_create(&all[i % count], &small, brief_thread, (void *)i)) exit(1);
    }
}

static void processes(long count) {
    while (count--) {
        if (!vfork()) _exit(execl("/proc/self/exe", "load", "burn", "0", (char *)0));
        wait(0);
    }
}

/* Maps code again and again, in 30,000 places: the kernel allows few more at once. */
static void mmaps(long count) {
    int self = open("/proc/self/exe", O_RDONLY);
    long size = getpagesize(), places = 30000;
    char *area = mmap(0, size * places, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (long i = 0; i < count; i++)
        mmap(area + i % places * size, size, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, self, 0);
    burn(100000);
}

/* Runs a copy of this from anonymous memory, and names it in a perf map only as it exits. */
KEEP __attribute__((section("copied"), no_stack_protector)) static void loop(volatile long count) {
    while (count--) {}
}
extern char __start_copied[], __stop_copied[];

static void jit(long milliseconds) {
    char *code = page(PROT_READ | PROT_WRITE | PROT_EXEC), path[64];
    long size = __stop_copied - __start_copied;
    memcpy(code, (void *)loop, size);
    __builtin___clear_cache(code, code + size);
    while (thread_microseconds() < milliseconds * 1000) ((void (*)(long))code)(1000000);
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    /* Pids are reused, and a map that is there already is someone else's. */
    FILE *map = fopen(path, "wx");
    if (!map) exit(1);
    fprintf(map, "%lx %lx generated_loop\n", (long)code, size);
    fclose(map);
    puts(path);
}

static void *burning_thread(void *milliseconds) {
    burn((long)milliseconds * 1000);
    return 0;
}

static void pair(long milliseconds) {
    pthread_t other;
    pthread_create(&other, 0, burning_thread, (void *)milliseconds);
    burning_thread((void *)milliseconds);
    pthread_join(other, 0);
}

static double (*volatile late_function)(double);

static void *idle_thread(void *unused) {
    for (;;) pause();
    return unused;
}

static void *loading_thread(void *unused) {
    while (access("load-now", F_OK)) usleep(10000);
    late_function = dlsym(dlopen("libm.so.6", RTLD_NOW), "tgamma");
    return unused;
}

/* Burns beside `count` idle threads until it is killed. Once the file "load-now" is there, another
   thread loads a library, in which this one then burns. */
static void crowd(long count) {
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 256 << 10);
    while (count--)
        if (pthread_create(&thread, &small, idle_thread, 0)) exit(1);
    pthread_create(&thread, &small, loading_thread, 0);
    close(creat("ready", 0600));
    while (!late_function) burn(1000);
    for (;;) sink += late_function(sink % 9 + 0.5);
}

int main(int argc, char **argv) {
    const char *mode = argc == 3 ? argv[1] : "";
    long count = argc == 3 ? atol(argv[2]) : 0;
    if (!strcmp(mode, "burn")) burn(count * 1000);
    else if (!strcmp(mode, "pair")) pair(count);
    else if (!strcmp(mode, "faults")) faults(count);
    else if (!strcmp(mode, "threads")) threads(count);
    else if (!strcmp(mode, "processes")) processes(count);
    else if (!strcmp(mode, "mmaps")) mmaps(count);
    else if (!strcmp(mode, "crowd")) crowd(count);
    else if (!strcmp(mode, "jit")) jit(count);
    else return 2;
    return 0;
}
