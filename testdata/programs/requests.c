/* A thread for each request, which works for 300 microseconds. Prints the nanoseconds of CPU time
   that those threads used, and then those of the whole process. */
#include <pthread.h>
#include <stdio.h>
#include <time.h>

static volatile unsigned long sink;
static long long used;

static long long now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

__attribute__((noinline)) void *request(void *unused) {
    while (now(CLOCK_THREAD_CPUTIME_ID) < 300000)
        for (int i = 0; i < 20000; i++)
            sink++;
    used += now(CLOCK_THREAD_CPUTIME_ID);
    return unused;
}

int main(void) {
    for (int i = 0; i < 1000; i++) {
        pthread_t thread;
        pthread_create(&thread, NULL, request, NULL);
        pthread_join(thread, NULL);
    }
    printf("%lld %lld\n", used, now(CLOCK_PROCESS_CPUTIME_ID));
    return 0;
}
