/* The calls of roundel.h as one Python type. _native.pyi gives the signatures, and the Python side
 * has checked what users passed. */
#include "_native.h"

#include <string.h>

#include "base/bulk.h"
#include "base/limits.h"

struct site {
    PyObject ob_base;
    struct roundel_site *handle; /* NULL once closed. */
    PyObject *pieces;
    PyObject *log;
    PyObject *tick;
    PyObject *tracker;     /* Once it has been asked for. */
    bool busy;             /* Inside the library. Python's lock guards it. */
    PyThreadState *thread; /* While busy, for callbacks to take Python's lock back with. */
    uint64_t copied_bytes; /* In this call. */
};

PyObject *raise_status(enum roundel_status status, const char *message)
{
    PyObject *errors = PyImport_ImportModule("roundel._errors");
    if (errors == NULL) {
        return NULL;
    }
    PyObject *error = PyObject_CallMethod(errors, "from_status", "iy", (int)status, message);
    Py_DECREF(errors);
    if (error != NULL) {
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
        Py_DECREF(error);
    }
    return NULL;
}

static bool is_usable(const struct site *self)
{
    if (self->busy || self->handle == NULL) {
        raise_status(ROUNDEL_INVALID,
                     self->busy ? "the site is in another call; use it from one thread at a time"
                                : "the site has left the run; call roundel.join again");
        return false;
    }
    return true;
}

/* Releases Python's lock for a call into the library. */
static bool enter(struct site *self)
{
    if (!is_usable(self)) {
        return false;
    }
    self->busy = true;
    self->copied_bytes = 0;
    self->thread = PyEval_SaveThread();
    return true;
}

/* Takes the lock back. What a callback raised goes before what the library made of it. */
static bool leave(struct site *self, enum roundel_status status, const struct roundel_error *err)
{
    PyEval_RestoreThread(self->thread);
    self->busy = false;
    if (!PyErr_Occurred() && status != ROUNDEL_OK) {
        raise_status(status, err->message);
    }
    return !PyErr_Occurred();
}

static PyObject *none_if(bool succeeded)
{
    return succeeded ? Py_NewRef(Py_None) : NULL;
}

/* ---- Callbacks. An exception stays set until the library's call returns. ---- */

static bool callback_begin(struct site *self)
{
    PyEval_RestoreThread(self->thread);
    return !PyErr_Occurred();
}

static bool callback_end(struct site *self)
{
    bool succeeded = !PyErr_Occurred();
    self->thread = PyEval_SaveThread();
    return succeeded;
}

static void on_log(void *context, enum roundel_level level, const char *line)
{
    struct site *self = context;
    if (callback_begin(self) && self->log != NULL) {
        Py_XDECREF(PyObject_CallFunction(self->log, "iy", (int)level, line));
    }
    callback_end(self);
}

static bool on_wait(void *context)
{
    struct site *self = context;
    if (callback_begin(self) && PyErr_CheckSignals() == 0 && self->tick != Py_None) {
        Py_XDECREF(PyObject_CallNoArgs(self->tick));
    }
    return callback_end(self);
}

/* Returns the piece's size, or 0 with an exception set. */
static size_t copy_piece(struct site *self, PyObject *piece, bool load, char *bytes, size_t room)
{
    Py_buffer view;
    if (PyObject_GetBuffer(piece, &view, load ? PyBUF_WRITABLE : PyBUF_SIMPLE) != 0) {
        return 0;
    }
    size_t size = (size_t)view.len;
    if (size > room) {
        PyErr_SetString(PyExc_SystemError, "a tensor is larger than was declared");
        size = 0;
    } else {
        /* Getting the lock back from a busy thread takes longer than a small copy. */
        PyThreadState *thread = size >= MIB ? PyEval_SaveThread() : NULL;
        bulk_store(load ? view.buf : bytes, load ? bytes : view.buf, size, self->copied_bytes);
        self->copied_bytes += size;
        if (thread != NULL) {
            PyEval_RestoreThread(thread);
        }
    }
    PyBuffer_Release(&view);
    return size;
}

/* Python lends its own buffers, one after another, and never sees the library's memory: a view of
 * that could outlive the callback in a traceback. */
static bool on_copy(void *context, size_t index, bool load, void *bytes, size_t size)
{
    struct site *self = context;
    if (!callback_begin(self)) {
        return callback_end(self);
    }
    PyObject *pieces =
        PyObject_CallFunction(self->pieces, "nO", (Py_ssize_t)index, load ? Py_True : Py_False);
    size_t done = 0;
    while (!PyErr_Occurred()) {
        PyObject *piece = PyIter_Next(pieces);
        if (piece == NULL) {
            break;
        }
        done += copy_piece(self, piece, load, (char *)bytes + done, size - done);
        Py_DECREF(piece);
    }
    Py_XDECREF(pieces);
    if (!PyErr_Occurred() && done != size) {
        PyErr_SetString(PyExc_SystemError, "a tensor is smaller than was declared");
    }
    return callback_end(self);
}

/* ---- Lifetime ---- */

static PyObject *site_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    (void)keywords;
    const char *invite;
    PyObject *dir, *pieces, *log, *tick;
    if (!PyArg_ParseTuple(args, "yOOOO", &invite, &dir, &pieces, &log, &tick)) {
        return NULL;
    }
    const char *dir_path = dir == Py_None ? NULL : PyBytes_AsString(dir);
    struct site *self = PyErr_Occurred() ? NULL : (struct site *)PyType_GenericAlloc(type, 0);
    if (self == NULL) {
        return NULL;
    }
    self->pieces = Py_NewRef(pieces);
    self->log = Py_NewRef(log);
    self->tick = Py_NewRef(tick);
    struct roundel_error err;
    struct roundel_site *handle = NULL;
    self->thread = PyEval_SaveThread();
    if (!leave(self, roundel_site_create(invite, dir_path, &handle, &err), &err)) {
        Py_DECREF(self);
        return NULL;
    }
    self->handle = handle;
    roundel_site_on_copy(handle, on_copy, self);
    roundel_site_on_log(handle, on_log, self);
    roundel_site_on_wait(handle, on_wait, self);
    return (PyObject *)self;
}

static void destroy_handle(struct site *self)
{
    struct roundel_site *handle = self->handle;
    self->handle = NULL;
    if (self->tracker != NULL) {
        tracking_detach(self->tracker);
    }
    self->thread = PyEval_SaveThread();
    roundel_site_destroy(handle);
    PyEval_RestoreThread(self->thread);
}

static PyObject *site_close(struct site *self, PyObject *Py_UNUSED(args))
{
    if (self->handle != NULL && is_usable(self)) {
        destroy_handle(self);
    }
    return none_if(self->tracker != NULL ? tracking_speak(self->tracker) : !PyErr_Occurred());
}

static PyObject *site_tracking(struct site *self, PyObject *Py_UNUSED(args))
{
    if (self->tracker == NULL && is_usable(self)) {
        self->tracker = tracking_attach(roundel_site_run(self->handle), self->log);
    }
    return Py_XNewRef(self->tracker);
}

static void site_dealloc(struct site *self)
{
    /* No Python code may run on behalf of an object that is being freed. */
    Py_CLEAR(self->log);
    if (self->handle != NULL) {
        roundel_site_on_wait(self->handle, NULL, NULL);
        destroy_handle(self);
    }
    Py_CLEAR(self->pieces);
    Py_CLEAR(self->tick);
    Py_CLEAR(self->tracker);
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    PyObject_Free(self);
    Py_DECREF(type);
}

/* ---- Before joining ---- */

static bool parse_shape(PyObject *tuple, uint64_t shape[LIMIT_TENSOR_RANK], size_t *out_rank)
{
    Py_ssize_t rank = PyTuple_Size(tuple);
    if (rank > LIMIT_TENSOR_RANK) {
        PyErr_SetString(PyExc_ValueError, "too many dimensions");
    }
    for (Py_ssize_t i = 0; i < rank && !PyErr_Occurred(); i++) {
        shape[i] = PyLong_AsUnsignedLongLong(PyTuple_GetItem(tuple, i));
    }
    *out_rank = (size_t)rank;
    return !PyErr_Occurred();
}

static PyObject *site_add_tensor(struct site *self, PyObject *args)
{
    const char *name;
    int dtype, role;
    PyObject *tuple;
    uint64_t shape[LIMIT_TENSOR_RANK];
    size_t rank;
    if (!PyArg_ParseTuple(args, "siOi", &name, &dtype, &tuple, &role) ||
        !parse_shape(tuple, shape, &rank) || !enter(self)) {
        return NULL;
    }
    struct roundel_error err;
    enum roundel_status status =
        roundel_site_add_tensor(self->handle, name, dtype, shape, rank, role, NULL, &err);
    return none_if(leave(self, status, &err));
}

static PyObject *site_add_tie(struct site *self, PyObject *args)
{
    const char *name, *original;
    if (!PyArg_ParseTuple(args, "ss", &name, &original) || !enter(self)) {
        return NULL;
    }
    struct roundel_error err;
    return none_if(leave(self, roundel_site_add_tie(self->handle, name, original, &err), &err));
}

static PyObject *site_use_optimizer(struct site *self, PyObject *args)
{
    const char *method;
    if (!PyArg_ParseTuple(args, "s", &method) || !enter(self)) {
        return NULL;
    }
    struct roundel_error err;
    return none_if(leave(self, roundel_site_use_optimizer(self->handle, method, &err), &err));
}

static PyObject *site_listen(struct site *self, PyObject *args)
{
    const char *listen, *advertise;
    if (!PyArg_ParseTuple(args, "zz", &listen, &advertise) || !enter(self)) {
        return NULL;
    }
    struct roundel_error err;
    return none_if(leave(self, roundel_site_listen(self->handle, listen, advertise, &err), &err));
}

static PyObject *site_set_privacy(struct site *self, PyObject *args)
{
    double clip, noise;
    if (!PyArg_ParseTuple(args, "dd", &clip, &noise) || !enter(self)) {
        return NULL;
    }
    struct roundel_error err;
    return none_if(leave(self, roundel_site_set_privacy(self->handle, clip, noise, &err), &err));
}

static PyObject *site_facts(struct site *self, PyObject *Py_UNUSED(args))
{
    if (!enter(self)) {
        return NULL;
    }
    struct roundel_error err;
    const uint32_t *indices;
    size_t count;
    const struct roundel_site *site = self->handle;
    if (!leave(self, roundel_site_indices(self->handle, &indices, &count, &err), &err)) {
        return NULL;
    }
    double pull;
    enum roundel_part part = roundel_site_part(site, &pull);
    return Py_BuildValue(
        "sLNiNNy#sidN", roundel_site_name(site), (long long)roundel_site_index(site),
        PyBool_FromLong(roundel_site_has_schedule(site)), (int)roundel_site_averaging(site),
        PyBool_FromLong(roundel_site_keeps_optimizer(site, false)),
        PyBool_FromLong(roundel_site_keeps_optimizer(site, true)), (const char *)indices,
        (Py_ssize_t)(count * sizeof *indices), roundel_site_strategy(site), (int)part, pull,
        PyBool_FromLong(roundel_site_is_simulated(site)));
}

static PyObject *site_join(struct site *self, PyObject *args)
{
    int evaluates;
    if (!PyArg_ParseTuple(args, "p", &evaluates) || !enter(self)) {
        return NULL;
    }
    roundel_site_offer_part(self->handle); /* The Python side has refused a site that cannot. */
    if (evaluates) {
        roundel_site_offer_evaluation(self->handle);
    }
    struct roundel_error err;
    return none_if(leave(self, roundel_site_join(self->handle, &err), &err));
}

/* ---- Rounds ---- */

static PyObject *site_next(struct site *self, PyObject *Py_UNUSED(args))
{
    struct roundel_error err;
    enum roundel_task task;
    if (!enter(self) || !leave(self, roundel_site_next(self->handle, &task, &err), &err)) {
        return NULL;
    }
    return Py_BuildValue("iIIs", (int)task, roundel_site_round(self->handle),
                         roundel_site_seed(self->handle), roundel_site_config(self->handle));
}

/* Keeps Python's lock: the call is short, and runs no callback. */
static PyObject *site_steps_left(struct site *self, PyObject *args)
{
    unsigned long long steps, examples;
    if (!PyArg_ParseTuple(args, "KK", &steps, &examples) || !is_usable(self)) {
        return NULL;
    }
    return PyLong_FromUnsignedLong(roundel_site_steps_left(self->handle, steps, examples));
}

typedef enum roundel_status metrics_call(struct roundel_site *site, uint64_t number,
                                         const struct roundel_metric *metrics, size_t count,
                                         struct roundel_error *err);

/* `args` are a number and a tuple of (name, value). */
static PyObject *call_with_metrics(struct site *self, PyObject *args, metrics_call *call)
{
    unsigned long long number;
    PyObject *pairs;
    if (!PyArg_ParseTuple(args, "KO!", &number, &PyTuple_Type, &pairs)) {
        return NULL;
    }
    Py_ssize_t count = PyTuple_Size(pairs);
    struct roundel_metric *metrics = PyMem_Calloc((size_t)count, sizeof *metrics);
    if (metrics == NULL) {
        return PyErr_NoMemory();
    }
    bool ok = true;
    for (Py_ssize_t i = 0; ok && i < count; i++) {
        ok = PyArg_ParseTuple(PyTuple_GetItem(pairs, i), "sd", &metrics[i].name, &metrics[i].value);
    }
    struct roundel_error err;
    ok = ok && enter(self) &&
         leave(self, call(self->handle, number, metrics, (size_t)count, &err), &err);
    PyMem_Free(metrics);
    return none_if(ok);
}

static enum roundel_status set_gradient(struct roundel_site *site, uint64_t index,
                                        const struct roundel_metric *settings, size_t count,
                                        struct roundel_error *err)
{
    return roundel_site_set_gradient(site, (size_t)index, NULL, settings, count, err);
}

static PyObject *site_set_gradient(struct site *self, PyObject *args)
{
    return call_with_metrics(self, args, set_gradient);
}

static PyObject *site_submit(struct site *self, PyObject *args)
{
    return call_with_metrics(self, args, roundel_site_submit);
}

static PyObject *site_set_steps(struct site *self, PyObject *args)
{
    unsigned long long steps;
    double lr, momentum, loss;
    if (!PyArg_ParseTuple(args, "Kddd", &steps, &lr, &momentum, &loss) || !enter(self)) {
        return NULL;
    }
    struct roundel_error err;
    return none_if(
        leave(self, roundel_site_set_steps(self->handle, steps, lr, momentum, loss, &err), &err));
}

static PyObject *site_skip(struct site *self, PyObject *args)
{
    const char *reason;
    if (!PyArg_ParseTuple(args, "s", &reason) || !enter(self)) {
        return NULL;
    }
    struct roundel_error err;
    return none_if(leave(self, roundel_site_skip(self->handle, reason, &err), &err));
}

static PyObject *site_fail(struct site *self, PyObject *args)
{
    const char *kind, *text, *trace;
    if (!PyArg_ParseTuple(args, "szz", &kind, &text, &trace) || !enter(self)) {
        return NULL;
    }
    roundel_site_fail(self->handle, kind, text, trace);
    return none_if(leave(self, ROUNDEL_OK, NULL));
}

static PyObject *site_retire(struct site *self, PyObject *Py_UNUSED(args))
{
    if (!enter(self)) {
        return NULL;
    }
    roundel_site_retire(self->handle);
    return none_if(leave(self, ROUNDEL_OK, NULL));
}

/* ---- Tensors beside the model ---- */

static PyObject *array_to_tuple(const struct roundel_array *array)
{
    static const uint8_t widths[] = {
        [ROUNDEL_F64] = 8,  [ROUNDEL_F32] = 4, [ROUNDEL_F16] = 2, [ROUNDEL_BF16] = 2,
        [ROUNDEL_I64] = 8,  [ROUNDEL_I32] = 4, [ROUNDEL_I16] = 2, [ROUNDEL_I8] = 1,
        [ROUNDEL_U64] = 8,  [ROUNDEL_U32] = 4, [ROUNDEL_U16] = 2, [ROUNDEL_U8] = 1,
        [ROUNDEL_BOOL] = 1,
    };
    uint64_t size = widths[array->dtype];
    PyObject *shape = PyTuple_New((Py_ssize_t)array->rank);
    for (size_t i = 0; shape != NULL && i < array->rank; i++) {
        size *= array->shape[i];
        PyObject *length = PyLong_FromUnsignedLongLong(array->shape[i]);
        if (length == NULL || PyTuple_SetItem(shape, (Py_ssize_t)i, length) != 0) {
            Py_CLEAR(shape);
        }
    }
    return Py_BuildValue("siNy#", array->name, (int)array->dtype, shape,
                         size > 0 ? (const char *)array->data : "", (Py_ssize_t)size);
}

static PyObject *site_read(struct site *self, PyObject *args)
{
    int shelf;
    struct roundel_error err;
    const struct roundel_array *arrays;
    size_t count;
    if (!PyArg_ParseTuple(args, "i", &shelf) || !enter(self) ||
        !leave(self, roundel_site_read(self->handle, shelf, &arrays, &count, &err), &err)) {
        return NULL;
    }
    self->busy = true; /* An allocation may run finalizers, and those anything. */
    PyObject *all = PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; all != NULL && i < count; i++) {
        PyObject *one = array_to_tuple(&arrays[i]);
        if (one == NULL || PyTuple_SetItem(all, (Py_ssize_t)i, one) != 0) {
            Py_CLEAR(all);
        }
    }
    self->busy = false;
    return all;
}

/* Everything in `tuple` is immutable, so `out` stays valid without Python's lock. */
static bool array_from_tuple(PyObject *tuple, struct roundel_array *out,
                             uint64_t shape[LIMIT_TENSOR_RANK])
{
    int dtype;
    PyObject *lengths, *data;
    if (!PyArg_ParseTuple(tuple, "siOS", &out->name, &dtype, &lengths, &data)) {
        return false;
    }
    out->dtype = dtype;
    out->shape = shape;
    out->data = PyBytes_AsString(data);
    return parse_shape(lengths, shape, &out->rank);
}

static PyObject *site_write(struct site *self, PyObject *args)
{
    int shelf;
    PyObject *tuples;
    if (!PyArg_ParseTuple(args, "iO!", &shelf, &PyTuple_Type, &tuples)) {
        return NULL;
    }
    size_t count = (size_t)PyTuple_Size(tuples);
    struct roundel_array *arrays = PyMem_Calloc(count, sizeof *arrays);
    uint64_t(*shapes)[LIMIT_TENSOR_RANK] = PyMem_Calloc(count, sizeof *shapes);
    bool ok = arrays != NULL && shapes != NULL;
    if (!ok) {
        PyErr_NoMemory();
    }
    for (size_t i = 0; ok && i < count; i++) {
        ok = array_from_tuple(PyTuple_GetItem(tuples, (Py_ssize_t)i), &arrays[i], shapes[i]);
    }
    struct roundel_error err;
    ok = ok && enter(self) &&
         leave(self, roundel_site_write(self->handle, shelf, arrays, count, &err), &err);
    PyMem_Free(shapes);
    PyMem_Free(arrays);
    return none_if(ok);
}

/* ---- The module. Python's API wants these tables writable. ---- */

#define METHOD(name, flags) {#name, (PyCFunction)site_##name, flags, NULL}

static PyMethodDef site_methods[] = {
    METHOD(add_tensor, METH_VARARGS),    METHOD(add_tie, METH_VARARGS),
    METHOD(use_optimizer, METH_VARARGS), METHOD(listen, METH_VARARGS),
    METHOD(set_privacy, METH_VARARGS),   METHOD(facts, METH_NOARGS),
    METHOD(join, METH_VARARGS),          METHOD(next, METH_NOARGS),
    METHOD(steps_left, METH_VARARGS),    METHOD(set_gradient, METH_VARARGS),
    METHOD(set_steps, METH_VARARGS),     METHOD(submit, METH_VARARGS),
    METHOD(skip, METH_VARARGS),          METHOD(fail, METH_VARARGS),
    METHOD(retire, METH_NOARGS),         METHOD(read, METH_VARARGS),
    METHOD(write, METH_VARARGS),         METHOD(close, METH_NOARGS),
    METHOD(tracking, METH_NOARGS),       {NULL, NULL, 0, NULL},
};

static PyType_Slot site_slots[] = {
    {Py_tp_new, site_new},
    {Py_tp_dealloc, site_dealloc},
    {Py_tp_methods, site_methods},
    {0, NULL},
};

static PyType_Spec site_spec = {
    .name = "roundel._native.Site",
    .basicsize = sizeof(struct site),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = site_slots,
};

static int module_fill(PyObject *module)
{
    PyObject *type = PyType_FromSpec(&site_spec);
    int result = PyModule_AddObjectRef(module, "Site", type);
    Py_XDECREF(type);
    if (result != 0 || tracking_fill(module) != 0 ||
        PyModule_AddIntConstant(module, "LIMIT_RANK", LIMIT_TENSOR_RANK) != 0) {
        return -1;
    }
    return PyModule_AddIntConstant(module, "LIMIT_EXAMPLES", (long)LIMIT_EXAMPLES);
}

static PyModuleDef_Slot module_slots[] = {{Py_mod_exec, module_fill}, {0, NULL}};

static PyModuleDef module_definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "roundel._native",
    .m_slots = module_slots,
};

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    return PyModuleDef_Init(&module_definition);
}
