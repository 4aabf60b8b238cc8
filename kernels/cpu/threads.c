/* One crew of sleeping threads for the process. A caller that finds it busy works alone. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

#include "pad.h"

enum { SPINS = 100000 };

static struct {
    pthread_mutex_t owner, lock;
    pthread_cond_t posted, idle;
    int hired, wanted; /* threads started, and places left in the current job */
    atomic_int working;
    void (*task)(void *, int64_t);
    void *context;
    int64_t count;
    atomic_int_fast64_t next;
} crew;

static void take_tasks(void) {
    for (int64_t index; (index = atomic_fetch_add(&crew.next, 1)) < crew.count;) crew.task(crew.context, index);
}

static void *work(void *unused) {
    pthread_mutex_lock(&crew.lock);
    for (;;) {
        while (!crew.wanted) pthread_cond_wait(&crew.posted, &crew.lock);
        crew.wanted--, crew.working++;
        pthread_mutex_unlock(&crew.lock);
        take_tasks();
        pthread_mutex_lock(&crew.lock);
        if (--crew.working == 0) pthread_cond_signal(&crew.idle);
    }
    return unused;
}

/* Also run in a forked child, which inherits the locks but none of the threads. */
static void reset_crew(void) {
    pthread_mutex_init(&crew.owner, NULL), pthread_mutex_init(&crew.lock, NULL);
    pthread_cond_init(&crew.posted, NULL), pthread_cond_init(&crew.idle, NULL);
    crew.hired = crew.wanted = crew.working = 0;
}

__attribute__((constructor)) static void found_crew(void) {
    reset_crew();
    pthread_atfork(NULL, NULL, reset_crew);
}

static void hire(int count) {
    sigset_t all, previous; /* signals are for the interpreter's threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    for (pthread_t thread; crew.hired < count && !pthread_create(&thread, NULL, work, NULL); crew.hired++)
        pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

void pad_parallel(void (*task)(void *, int64_t), void *context, int64_t count, int threads) {
    if (pthread_mutex_trylock(&crew.owner)) {
        for (int64_t index = 0; index < count; index++) task(context, index);
        return;
    }
    if (crew.hired < threads - 1) hire(threads - 1);
    pthread_mutex_lock(&crew.lock);
    crew.task = task, crew.context = context, crew.count = count, crew.wanted = threads - 1;
    crew.next = 0;
    pthread_mutex_unlock(&crew.lock);
    for (int index = 1; index < threads; index++) pthread_cond_signal(&crew.posted);
    take_tasks();

    /* The others are at most one piece from done, which is sooner than a sleeping thread wakes. */
    for (int spin = 0; spin < SPINS && crew.working; spin++) continue;
    pthread_mutex_lock(&crew.lock);
    crew.wanted = 0;
    while (crew.working) pthread_cond_wait(&crew.idle, &crew.lock);
    pthread_mutex_unlock(&crew.lock);
    pthread_mutex_unlock(&crew.owner);
}
