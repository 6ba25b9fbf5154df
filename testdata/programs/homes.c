// Runs code from places that are not a file's own mapping. Usage: homes moved | altered | memfd | member FILE OFFSET
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// Spans more than a page of any size, so that it can be moved without the code that moves it.
#define PAGE 65536
#define APART __attribute__((noinline, section(".text.apart")))

APART __attribute__((aligned(PAGE))) void leaf(long count) {
    for (volatile long i = 0; i < count; i++) {}
}

APART void mid(void) {
    leaf(200000000);
    __asm__ volatile(".pushsection .text.apart.end, \"ax\"; .balign 65536; .zero 64; .popsection");
}

static void move_text(int alters) {
    char *text = (char *)leaf, *copy = memcpy(malloc(PAGE), text, PAGE);
    mmap(text, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    memcpy(text, copy, PAGE);
    text[PAGE - 1] ^= alters;
    __builtin___clear_cache(text, text + PAGE);
    mprotect(text, PAGE, PROT_READ | PROT_EXEC);
    puts("moved");
    fflush(stdout);
}

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "member")) {
        char *file = mmap(0, 4 * PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, open(argv[2], O_RDONLY), PAGE);
        ((void (*)(long))(file + strtol(argv[3], 0, 16)))(200000000);
    } else if (!strcmp(argv[1], "memfd")) {
        int fd = memfd_create("doublemapper", 0);
        if (write(fd, leaf, PAGE) != PAGE) return 1;
        char path[40], *code = mmap(0, PAGE, PROT_READ | PROT_EXEC, MAP_SHARED, fd, 0);
        sprintf(path, "/tmp/perf-%d.map", getpid());
        FILE *map = fopen(path, "w");
        fprintf(map, "%lx 100 copied_leaf\n", (long)code);
        fclose(map);
        puts(path);
        ((void (*)(long))code)(200000000);
    } else {
        move_text(!strcmp(argv[1], "altered"));
        do mid();
        while (argc > 2);
    }
    return 0;
}
