/* main calls the function named by argv[1], which burns CPU for argv[2] milliseconds in a place
   that is hard to unwind from. Build with -fno-optimize-sibling-calls -pthread. */
#define _GNU_SOURCE
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#ifdef __clang__
#define FRAME __attribute__((noinline))
#else
#define FRAME __attribute__((noipa))
#endif

volatile unsigned long sink;
static long milliseconds = 200;

static int busy(void) { return clock() < milliseconds * (CLOCKS_PER_SEC / 1000); }

FRAME void leaf(void) {
    for (unsigned long i = 0; i < 300000; i++) sink += i;
}

FRAME void burn(void) {
    while (busy()) leaf();
}

/* A call that is its function's last instruction. */
FRAME __attribute__((noreturn)) void never_returns(void) {
    burn();
    _exit(0);
}
FRAME void last_call(void) { never_returns(); }

FRAME void vdso(void) {
    struct timespec now;
    while (busy())
        for (int i = 0; i < 10000; i++) clock_gettime(CLOCK_MONOTONIC, &now);
}

/* With LD_BIND_NOT=1, each call also goes through the PLT's header and the dynamic linker. */
FRAME void plt(void) {
    while (busy())
        for (int i = 0; i < 1000; i++) sink += sched_getcpu() + getpagesize();
}

/* Little but a prologue and an epilogue. */
FRAME void nothing(void) { __asm__ volatile(""); }
FRAME long saves_registers(long a, long b, long c, long d, long e, long f) {
    nothing();
    return a * b + c * d + e * f;
}
FRAME void prologue(void) {
    while (busy())
        for (long i = 0; i < 100000; i++) sink = saves_registers(i, 1, 2, 3, 4, 5);
}

/* gcc describes this frame with DWARF expressions on x86-64. */
FRAME void realigned(long a, long b, long c, long d, long e, long f, long size) {
    volatile char aligned[64] __attribute__((aligned(64)));
    volatile char *more = alloca(size);
    aligned[0] = more[0] = a + b + c + d + e + f;
    burn();
    sink += aligned[0] + more[0];
}
FRAME void expression(void) { realigned(1, 2, 3, 4, 5, 6, 100); }

static volatile sig_atomic_t handled;
FRAME void handler(int number) {
    burn();
    handled = number;
}
FRAME void interrupted(void) {
    while (!handled) sink++;
}
FRAME void in_signal(void) {
    signal(SIGALRM, handler);
    timer_t timer;
    timer_create(CLOCK_THREAD_CPUTIME_ID, NULL, &timer);
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 5000000}, NULL);
    interrupted();
}

FRAME void other_signal_stack(void) {
    sigaltstack(&(stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
    raise(SIGUSR1);
}

#define LARGE(name, bytes, callee) \
    FRAME void name(void) { \
        char buffer[bytes]; \
        memset(buffer, 1, sizeof buffer); \
        __asm__ volatile("" : : "r"(buffer) : "memory"); \
        callee(); \
    }
LARGE(frame_20k, 20 << 10, burn)
LARGE(frame_128k, 128 << 10, burn)
LARGE(frame_4m, 4 << 20, burn)

/* The kernel's copy stops at the first page that was never touched. */
FRAME void untouched_frame(void) {
    volatile char buffer[40 << 10];
    buffer[0] = 0;
    burn();
    sink += buffer[0];
}

/* Two callers that look alike from below a frame that no copy crosses. */
FRAME void leaf_a(void) { leaf(); }
FRAME void leaf_b(void) { leaf(); }
static void (*volatile next)(void);
LARGE(shared_frame, 128 << 10, next)
FRAME void caller_a(void) { next = leaf_a, shared_frame(); }
FRAME void caller_b(void) { next = leaf_b, shared_frame(); }
FRAME void alternating(void) {
    while (busy()) caller_a(), caller_b();
}

FRAME void recurse(int depth, int slowly) {
    volatile char local[64];
    local[0] = 0;
    for (int i = 0; slowly && i < 60000; i++) sink += i;
    depth ? recurse(depth - 1, slowly) : burn();
    sink += local[0];
}
FRAME void recursion_5000(void) { recurse(5000, 0); }
/* About 100 KB deep, entered slowly enough for samples to overlap. */
FRAME void slow_descent(void) { recurse(1000, 1); }

/* The same for recursion a little deeper than the copy, which only the first caller enters slowly. */
FRAME void dive(int depth, int slowly) {
    volatile char local[400];
    local[0] = 0;
    for (int i = 0; slowly && i < 100000; i++) sink += i;
    depth ? dive(depth - 1, slowly) : next();
    sink += local[0];
}
FRAME void first_work(void) {
    while (clock() < milliseconds * (CLOCKS_PER_SEC / 2000)) leaf();
}
FRAME void first_caller(void) { next = first_work, dive(110, 1); }
FRAME void second_caller(void) { next = burn, dive(110, 0); }
FRAME void succeeding(void) { first_caller(), second_caller(); }

FRAME void *thread_main(void *unused) {
    burn();
    return unused;
}
FRAME void *idle_thread(void *unused) { return unused; }
static void join_new_thread(void *(*start)(void *)) {
    pthread_t id;
    pthread_create(&id, NULL, start, NULL);
    pthread_join(id, NULL);
}
FRAME void thread(void) { join_new_thread(thread_main); }
FRAME void many_threads(void) {
    while (busy()) join_new_thread(idle_thread);
}

FRAME void many_vforks(void) {
    for (int i = 0; i < 4 * milliseconds; i++) {
        if (vfork() == 0) _exit(0);
        wait(NULL);
    }
}

FRAME void forked(void) {
    if (fork() == 0) never_returns();
    wait(NULL);
}

static inline __attribute__((always_inline)) void run_generated(const void *code, size_t size) {
    char *memory = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(memory, code, size);
    __builtin___clear_cache(memory, memory + size);
    sink += ((long (*)(void (*)(void)))memory)(burn);
}

/* Generated code that keeps a frame pointer and calls its argument. */
FRAME void jit(void) {
#ifdef __x86_64__
    static const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
#else
    static const unsigned code[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
#endif
    run_generated(code, sizeof code);
}

/* The same, but it leaves the frame pointer as its caller had it. */
FRAME void frameless_jit(void) {
#ifdef __x86_64__
    static const unsigned char code[] = {0x53, 0xff, 0xd7, 0x5b, 0xc3};
#else
    static const unsigned code[] = {0xf81f0ffe, 0xd63f0000, 0xf84107fe, 0xd65f03c0};
#endif
    run_generated(code, sizeof code);
}

/* A fiber as small libraries make it: its first function "returns" to one that ends it. */
FRAME void fiber_end(void) { exit(0); }
FRAME void fiber(void) {
    void **top = (void **)malloc(1 << 16) + (1 << 13) - 1;
#ifdef __x86_64__
    *top = fiber_end;
    __asm__ volatile("mov %0, %%rsp; jmp *%1" : : "r"(top), "r"(burn) : "memory");
#else
    __asm__ volatile("mov sp, %0; mov x30, %1; br %2" : : "r"(top - 1), "r"(fiber_end), "r"(burn) : "x30");
#endif
}

FRAME void coroutine(void) {
#ifndef NO_UCONTEXT
    ucontext_t outer, inner;
    getcontext(&inner);
    inner.uc_stack = (stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
    inner.uc_link = &outer;
    makecontext(&inner, burn, 0);
    swapcontext(&outer, &inner);
#endif
}

#define CASE(name) {#name, name}
static const struct {
    const char *name;
    void (*run)(void);
} cases[] = {
    CASE(burn),       CASE(last_call),   CASE(vdso),           CASE(plt),
    CASE(prologue),   CASE(expression),  CASE(in_signal),      CASE(other_signal_stack),
    CASE(frame_20k),  CASE(frame_128k),  CASE(alternating),    CASE(recursion_5000),
    CASE(thread),     CASE(many_threads), CASE(slow_descent),  CASE(many_vforks),
    CASE(forked),     CASE(jit),         CASE(coroutine),      CASE(succeeding),
    CASE(frame_4m),   CASE(fiber),       CASE(untouched_frame), CASE(frameless_jit),
};

int main(int argc, char **argv) {
    if (argc > 2) milliseconds = atol(argv[2]);
    for (size_t i = 0; argc > 1 && i < sizeof cases / sizeof *cases; i++)
        if (strcmp(argv[1], cases[i].name) == 0) {
            cases[i].run();
            return 0;
        }
    return 2;
}
