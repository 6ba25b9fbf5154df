/* Runs first.so and second.so at one address, forked.so in a child, and execed.so after an exec
   from a thread. Prints where each library's entry point was. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static void run(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    void *entry = dlsym(library, "run");
    dprintf(1, "%p\n", entry);
    ((void (*)(void))entry)();
    dlclose(library);
}

static void *start_again(void *program) {
    execl(program, program, "again", NULL);
    return NULL;
}

int main(int argc, char **argv) {
    if (argc > 1) return run("./execed.so"), 0;
    run("./first.so");
    run("./second.so");

    /* The child inherits this mapping, and never makes one of its own. */
    dlopen("./forked.so", RTLD_NOW);
    if (fork() == 0) return prctl(PR_SET_NAME, "child"), run("./forked.so"), 0;
    wait(NULL);

    pthread_t thread;
    pthread_create(&thread, NULL, start_again, argv[0]);
    pthread_join(thread, NULL);
    return 1;
}
