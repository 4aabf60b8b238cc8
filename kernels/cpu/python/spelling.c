/* A cache's key for a call's keywords, where they are plain: a pickle would add a tenth to a small pad's time. */
#include "binding.h"

typedef struct {
    size_t used;
    char bytes[1024];
} text;

static bool put(text *key, char kind, const void *data, size_t size) {
    if (size >= sizeof key->bytes - key->used) return false;
    key->bytes[key->used] = kind;
    memcpy(key->bytes + key->used + 1, data, size);
    key->used += 1 + size;
    return true;
}

/* Each level writes a byte before it goes deeper, so the key's size bounds the depth. */
static bool spell(text *key, PyObject *value) {
    if (value == Py_None) return put(key, 'n', "", 0);
    if (PyBool_Check(value)) return put(key, value == Py_True ? 'y' : 'x', "", 0);
    if (PyLong_CheckExact(value)) {
        int overflow;
        const long long number = PyLong_AsLongLongAndOverflow(value, &overflow);
        return !overflow && put(key, 'i', &number, sizeof number);
    }
    if (PyFloat_CheckExact(value)) {
        const double number = PyFloat_AS_DOUBLE(value);
        return put(key, 'f', &number, sizeof number);
    }
    if (PyUnicode_CheckExact(value)) /* ASCII has no byte 255, so that ends it */
        return PyUnicode_IS_ASCII(value) && put(key, 's', PyUnicode_DATA(value), (size_t)PyUnicode_GET_LENGTH(value)) &&
               put(key, '\xff', "", 0);
    if (PyTuple_CheckExact(value) || PyList_CheckExact(value)) {
        if (!put(key, PyTuple_CheckExact(value) ? '(' : '[', "", 0)) return false;
        for (Py_ssize_t index = 0; index < PySequence_Fast_GET_SIZE(value); index++)
            if (!spell(key, PySequence_Fast_GET_ITEM(value, index))) return false;
        return put(key, ')', "", 0);
    }
    if (!PyDict_CheckExact(value) || !put(key, '{', "", 0)) return false;
    PyObject *name, *entry;
    for (Py_ssize_t at = 0; PyDict_Next(value, &at, &name, &entry);)
        if (!spell(key, name) || !spell(key, entry)) return false;
    return put(key, ')', "", 0);
}

PyObject *plain_spelling(PyObject *module, PyObject *values) {
    (void)module;
    text key;
    key.used = 0;
    return spell(&key, values) ? PyBytes_FromStringAndSize(key.bytes, (Py_ssize_t)key.used) : Py_NewRef(Py_None);
}
