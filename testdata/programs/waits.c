/* Waits in known ways: one sleep of 600 ms and fifty of 1 ms, some work, and with an argument a
   thread that is still blocked when the program ends. */
#include <pthread.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noinline))

static volatile unsigned long sink;

FRAME void long_wait(void) {
    usleep(600000);
    sink++;
}

FRAME void short_waits(void) {
    for (int i = 0; i < 50; i++)
        usleep(1000);
    sink++;
}

FRAME void work(void) {
    while (clock() < CLOCKS_PER_SEC / 10)
        for (int i = 0; i < 100000; i++)
            sink++;
}

FRAME void *wait_for_ever(void *unused) {
    pause();
    sink++;
    return unused;
}

int main(int argc, char **argv) {
    pthread_t thread;
    if (argc > 1)
        pthread_create(&thread, NULL, wait_for_ever, argv);
    long_wait();
    short_waits();
    work();
    return 0;
}
