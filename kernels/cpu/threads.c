/* One pool of sleeping threads for the process. A caller that finds it busy works alone. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

#include "pad.h"

enum { SPINS = 100000 };

static struct {
    pthread_mutex_t owner, lock;
    pthread_cond_t posted, idle;
    int started, wanted; /* threads started, and places left in the current job */
    atomic_int working;
    void (*task)(void *, int64_t);
    void *context;
    int64_t count;
    atomic_int_fast64_t next;
} pool;

static void take_tasks(void) {
    for (int64_t index; (index = atomic_fetch_add(&pool.next, 1)) < pool.count;) pool.task(pool.context, index);
}

static void *work(void *unused) {
    pthread_mutex_lock(&pool.lock);
    for (;;) {
        while (!pool.wanted) pthread_cond_wait(&pool.posted, &pool.lock);
        pool.wanted--, pool.working++;
        pthread_mutex_unlock(&pool.lock);
        take_tasks();
        pthread_mutex_lock(&pool.lock);
        if (--pool.working == 0) pthread_cond_signal(&pool.idle);
    }
    return unused;
}

/* Also run in a forked child, which inherits the locks but none of the threads. */
static void reset_pool(void) {
    pthread_mutex_init(&pool.owner, NULL), pthread_mutex_init(&pool.lock, NULL);
    pthread_cond_init(&pool.posted, NULL), pthread_cond_init(&pool.idle, NULL);
    pool.started = pool.wanted = pool.working = 0;
}

__attribute__((constructor)) static void set_up_pool(void) {
    reset_pool();
    pthread_atfork(NULL, NULL, reset_pool);
}

static void start_threads(int count) {
    sigset_t all, previous; /* signals are for the interpreter's threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    for (pthread_t thread; pool.started < count && !pthread_create(&thread, NULL, work, NULL); pool.started++)
        pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

void pad_parallel(void (*task)(void *, int64_t), void *context, int64_t count, int threads) {
    if (pthread_mutex_trylock(&pool.owner)) {
        for (int64_t index = 0; index < count; index++) task(context, index);
        return;
    }
    if (pool.started < threads - 1) start_threads(threads - 1);
    pthread_mutex_lock(&pool.lock);
    pool.task = task, pool.context = context, pool.count = count, pool.wanted = threads - 1;
    pool.next = 0;
    pthread_mutex_unlock(&pool.lock);
    for (int index = 1; index < threads; index++) pthread_cond_signal(&pool.posted);
    take_tasks();

    /* The others are at most one piece from done, which is sooner than a sleeping thread wakes. */
    for (int spin = 0; spin < SPINS && pool.working; spin++) continue;
    pthread_mutex_lock(&pool.lock);
    pool.wanted = 0;
    while (pool.working) pthread_cond_wait(&pool.idle, &pool.lock);
    pthread_mutex_unlock(&pool.lock);
    pthread_mutex_unlock(&pool.owner);
}
