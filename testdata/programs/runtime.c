/* A runtime that does what its arguments say. Its generated code is the bytes of -DCODE, which count
   their argument down. While it runs code, its thread has the name that the code truly has.

   list SLOT NAME    names the code in SLOT, in its perf map file or its jitdump
   run SLOT NAME MS  runs it for that much CPU time
   sleep MS
   shared            what follows uses memory that a fork shares; this must come first
   buffered          does not flush its map
   append            keeps what its map holds already
   dump              writes a jitdump instead of a map
   fork N            a child does the next N words, and is waited for at the end
   exec              starts again with the rest
   pid               appends its process id to the file "pid" */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static const unsigned char code[] = {CODE};
static int sharing = MAP_PRIVATE, buffered, dumps;
static const char *mode = "w";
static FILE *names;

static char *slot(const char *number) {
    static char *page;
    if (!page) {
        /* Every process has its code at one address, so that any mix-up shows. */
        page = mmap((void *)0x10000000, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
                    sharing | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
        for (int at = 0; at < 4096; at += 64) memcpy(page + at, code, sizeof code);
        __builtin___clear_cache(page, page + 4096);
    }
    return page + 64 * atoi(number);
}

static uint64_t now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static void open_names(void) {
    char path[64];
    sprintf(path, dumps ? "jit-%d.dump" : "/tmp/perf-%d.map", getpid());
    names = fopen(path, dumps ? "w+" : mode);
    if (dumps) {
        uint32_t header[10] = {0x4a695444, 1, sizeof header};
        fwrite(header, sizeof header, 1, names);
        mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(names), 0);
    }
}

static void list(char *start, const char *name) {
    if (!names) open_names();
    if (dumps) {
        uint64_t load[7] = {0, now(CLOCK_MONOTONIC), 0, (uintptr_t)start, (uintptr_t)start, sizeof code};
        load[0] = (sizeof load + strlen(name) + 1 + sizeof code) << 32;
        fwrite(load, sizeof load, 1, names);
        fwrite(name, strlen(name) + 1, 1, names);
        fwrite(code, sizeof code, 1, names);
    } else {
        fprintf(names, "%p %zx %s\n", start, sizeof code, name);
    }
    if (!buffered) fflush(names);
}

static void run(char *start, const char *name, int ms) {
    prctl(PR_SET_NAME, name);
    for (uint64_t end = now(CLOCK_THREAD_CPUTIME_ID) + ms * 1000000ull; now(CLOCK_THREAD_CPUTIME_ID) < end;)
        ((void (*)(int))start)(1000000);
}

int main(int count, char **words) {
    for (int at = 1; at < count; at++) {
        char *word = words[at];
        if (!strcmp(word, "list")) list(slot(words[at + 1]), words[at + 2]), at += 2;
        else if (!strcmp(word, "run")) run(slot(words[at + 1]), words[at + 2], atoi(words[at + 3])), at += 3;
        else if (!strcmp(word, "sleep")) usleep(1000 * atoi(words[++at]));
        else if (!strcmp(word, "shared")) sharing = MAP_SHARED;
        else if (!strcmp(word, "buffered")) buffered = 1;
        else if (!strcmp(word, "append")) mode = "a";
        else if (!strcmp(word, "dump")) dumps = 1;
        else if (!strcmp(word, "exec")) return execv("/proc/self/exe", words + at);
        else if (!strcmp(word, "fork")) {
            int len = atoi(words[++at]);
            if (fork()) at += len;
            else count = at + 1 + len, names = NULL;
        } else if (!strcmp(word, "pid")) {
            FILE *file = fopen("pid", "a");
            fprintf(file, "%d\n", getpid());
            fclose(file);
        } else return 2;
    }
    while (wait(NULL) > 0) {}
    return 0;
}
