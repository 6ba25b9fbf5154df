/* main calls outer, into which middle and then inner are inlined. It burns 100 ms of CPU. */
#include <time.h>

volatile unsigned long sink;

static inline __attribute__((always_inline)) void inner(unsigned long i) {
    sink += i * sink; /* line 7 */
}

static inline __attribute__((always_inline)) void middle(void) {
    for (unsigned long i = 0; i < 1000000; i++) inner(i); /* line 11 */
}

__attribute__((noinline)) void outer(void) {
    middle(); /* line 15 */
}

int main(void) {
    while (clock() < CLOCKS_PER_SEC / 10) outer();
    return 0;
}
