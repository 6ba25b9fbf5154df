/* main calls mid calls leaf, which burns CPU for argv[1] milliseconds (default 300). */
#include <stdlib.h>
#include <time.h>

volatile unsigned long sink;

__attribute__((noinline)) void leaf(void) {
    for (unsigned long i = 0; i < 2000000; i++) sink += i;
}

__attribute__((noinline)) void mid(long milliseconds) {
    while (clock() < milliseconds * (CLOCKS_PER_SEC / 1000)) leaf();
    sink++;
}

int main(int argc, char **argv) {
    mid(argc > 1 ? atol(argv[1]) : 300);
    sink++;
    return 0;
}
