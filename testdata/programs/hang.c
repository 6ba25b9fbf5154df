/* Two threads that each wait for the other's lock, with a secret on their stacks. The main thread
   waits for a line on stdin and then exits; with an argument, it first spins for ever instead.
   It makes its system calls directly, so that no frame of libc's needs a frame pointer. */
#include <linux/futex.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FRAME __attribute__((noinline))

static int locks[2] = {1, 1};
static volatile unsigned long sink;

FRAME void take(int *lock) {
    volatile char secret[64];
    for (unsigned i = 0; i < sizeof secret; i++)
        secret[i] = 'A' + i % 2 * 25;
    while (*(volatile int *)lock)
        syscall(SYS_futex, lock, FUTEX_WAIT, 1, NULL, NULL, 0);
    sink++;
}

FRAME void *deposit(void *unused) {
    take(&locks[1]);
    sink++;
    return unused;
}

FRAME void *withdraw(void *unused) {
    take(&locks[0]);
    sink += 2;
    return unused;
}

FRAME void await_line(void) {
    char byte;
    syscall(SYS_read, 0, &byte, 1);
    sink++;
}

int main(int argc, char **argv) {
    pthread_t thread;
    /* Yama would let only an ancestor read the stacks. */
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    pthread_create(&thread, NULL, deposit, argv);
    pthread_create(&thread, NULL, withdraw, argv);
    while (argc > 1)
        sink++;
    await_line();
    return 0;
}
