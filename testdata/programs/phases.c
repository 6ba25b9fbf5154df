/* main calls fa and then fb, which burn argv[1] and argv[2] milliseconds of CPU.
 * With a third argument, the numbers count rounds of fixed work instead. */
#include <stdlib.h>
#include <time.h>

volatile unsigned long sink;
static int by_rounds;

static inline __attribute__((always_inline)) void burn(long amount) {
    clock_t end = clock() + amount * (CLOCKS_PER_SEC / 1000);
    for (long round = 0; by_rounds ? round < amount : clock() < end; round++) {
        unsigned long value = sink;
        for (int i = 0; i < 200000; i++) value = value * 6364136223846793005ul + (value >> 29) + 1;
        sink = value;
    }
}

__attribute__((noinline)) void fa(long amount) {
    burn(amount);
    sink += 1;
}

__attribute__((noinline)) void fb(long amount) {
    burn(amount);
    sink += 2;
}

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    by_rounds = argc > 3;
    fa(atol(argv[1]));
    fb(atol(argv[2]));
    sink++;
    return 0;
}
