/* Single-steps itself on x86-64. For each instruction it writes to standard output its general
   registers in the order of perf's samples, and then 2 KiB of its stack. */
#define _GNU_SOURCE
#include <signal.h>
#include <unistd.h>

#define FUNCTION __attribute__((noipa))
static volatile long sink;

FUNCTION void leaf(int turns) { for (int i = 0; i < turns; i++) sink += i; }
FUNCTION void sibling(int turns) { volatile long room[3]; for (int i = 0; i < turns; i++) room[i % 3] = i; }
static void (*volatile indirect)(int) = sibling;
FUNCTION void inner(int turns) { leaf(turns); indirect(turns); for (int i = 0; i < turns; i++) sink -= i; }
FUNCTION void outer(int turns) { volatile long room[9]; inner(turns); room[turns % 9] = 1; }
FUNCTION void other(int turns) { leaf(turns); sibling(turns); sink++; }

static void step(int number, siginfo_t *info, void *context) {
    static const int order[] = {REG_RAX, REG_RBX, REG_RCX, REG_RDX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_RIP,
                                REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
    greg_t *all = ((ucontext_t *)context)->uc_mcontext.gregs, ordered[17];
    for (int i = 0; i < 17; i++) ordered[i] = all[order[i]];
    if (write(1, ordered, sizeof ordered) < 0 || write(1, (void *)all[REG_RSP], 2048) < 0) _exit(1);
}

FUNCTION void stepped(void) {
    __asm__ volatile("pushf; orl $0x100, (%%rsp); popf" ::: "memory");
    for (int turns = 6; turns < 24; turns++) outer(turns), other(turns);
    __asm__ volatile("pushf; andl $~0x100, (%%rsp); popf" ::: "memory");
}

int main(void) {
    static char handler_stack[1 << 16];
    volatile char above[2048];
    sigaltstack(&(stack_t){.ss_sp = handler_stack, .ss_size = sizeof handler_stack}, NULL);
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = step, .sa_flags = SA_SIGINFO | SA_ONSTACK}, NULL);
    stepped();
    return above[0] = 0;
}
