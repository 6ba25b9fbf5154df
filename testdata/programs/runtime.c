/* Runs the bytes of -DCODE, which count their argument down, as generated code for 100 ms.
   Writes a perf map file and prints its process id. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

int main(void) {
    static const unsigned char code[] = {CODE};
    char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, code, sizeof code);
    __builtin___clear_cache(page, page + sizeof code);

    char path[64];
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fprintf(map, "%p %zx generated loop\n", page, sizeof code);
    fclose(map);

    while (clock() < CLOCKS_PER_SEC / 10) ((void (*)(int))page)(1000000);
    printf("%d\n", getpid());
    return 0;
}
