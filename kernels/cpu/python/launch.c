/* A launch on CUDA, for backends/cuda/driver.py. Through ctypes it would take as long again as the driver does. */
#include "binding.h"

enum { GROUP_SIZE = 128 };

/* The addresses of the driver's functions, and the device's context. */
typedef struct {
    uint64_t get_current, push, pop, launch, context;
} driver;

typedef int context_fn(void *);
typedef int launch_fn(void *kernel, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned shared_bytes,
                      void *stream, void **arguments, void **extra);

static int launch(const driver *d, uintptr_t kernel, uintptr_t stream, unsigned groups, unsigned count,
                  uint64_t *words) {
    void *current, *const context = (void *)(uintptr_t)d->context;
    int status = ((context_fn *)(uintptr_t)d->get_current)(&current);
    const bool switches = !status && current != context;
    if (switches) status = ((context_fn *)(uintptr_t)d->push)(context);
    if (status) return status;
    words[0] = (uintptr_t)(words + 1);
    status = ((launch_fn *)(uintptr_t)d->launch)((void *)kernel, groups, count, 1, GROUP_SIZE, 1, 1, 0, (void *)stream,
                                                 (void **)words, NULL);
    if (switches) ((context_fn *)(uintptr_t)d->pop)(&current);
    return status;
}

PyObject *cuda_launch(PyObject *module, PyObject *args) {
    (void)module;
    const char *addresses;
    Py_ssize_t size;
    unsigned long long kernel, stream, work_items;
    unsigned count;
    Py_buffer words;
    driver d;
    if (!PyArg_ParseTuple(args, "y#KKKIw*", &addresses, &size, &kernel, &stream, &work_items, &count, &words))
        return NULL;
    const unsigned long long groups = (work_items + GROUP_SIZE - 1) / GROUP_SIZE;
    PyObject *status = NULL;
    if (size != sizeof d || words.len < 16 || groups > UINT_MAX) {
        refuse("the launch is wrong");
    } else {
        memcpy(&d, addresses, sizeof d);
        PyThreadState *state = PyEval_SaveThread(); /* the driver waits when its queue is full */
        const int result = launch(&d, (uintptr_t)kernel, (uintptr_t)stream, (unsigned)groups, count, words.buf);
        PyEval_RestoreThread(state);
        status = PyLong_FromLong(result);
    }
    PyBuffer_Release(&words);
    return status;
}
