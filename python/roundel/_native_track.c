/* Logging to a run, and reading one back. Logging keeps Python's lock: it takes less time than
 * getting the lock back would, and so no other thread can close the run meanwhile. */
#include "_native.h"

#include <string.h>

#include "api/run.h"
#include "track/runs.h"
#include "track/series.h"

struct tracker_object {
    PyObject ob_base;
    struct roundel_run *run; /* NULL once closed. */
    PyObject *log;
    /* Each a level's byte and a line. They wait until the library's call has returned, because a
     * logging handler may let other threads run. */
    PyObject *warnings;
    bool has_warnings;
};

static void keep_warning(void *context, enum roundel_level level, const char *line)
{
    struct tracker_object *self = context;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *kind, *error, *trace;
    PyErr_Fetch(&kind, &error, &trace);
    PyObject *warning = PyBytes_FromFormat("%c%s", (int)level, line);
    if (warning != NULL && PyList_Append(self->warnings, warning) == 0) {
        self->has_warnings = true;
    }
    Py_XDECREF(warning);
    PyErr_Restore(kind, error, trace);
    PyGILState_Release(state);
}

bool tracking_speak(PyObject *tracker)
{
    struct tracker_object *self = (struct tracker_object *)tracker;
    while (self->has_warnings && !PyErr_Occurred()) {
        PyObject *warning = PyObject_CallMethod(self->warnings, "pop", "i", 0);
        self->has_warnings = PyList_Size(self->warnings) > 0;
        if (warning != NULL) {
            const char *text = PyBytes_AsString(warning);
            Py_XDECREF(PyObject_CallFunction(self->log, "iy", text[0], text + 1));
            Py_DECREF(warning);
        }
    }
    return !PyErr_Occurred();
}

static PyObject *conclude(struct tracker_object *self)
{
    return tracking_speak((PyObject *)self) ? Py_NewRef(Py_None) : NULL;
}

static struct tracker_object *allocate(PyTypeObject *type, PyObject *log)
{
    struct tracker_object *self = (struct tracker_object *)PyType_GenericAlloc(type, 0);
    if (self != NULL) {
        self->log = Py_NewRef(log);
        self->warnings = PyList_New(0);
    }
    if (self != NULL && self->warnings == NULL) {
        Py_CLEAR(self);
    }
    return self;
}

static PyObject *native_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    (void)keywords;
    const char *name, *dir, *options;
    PyObject *path, *log;
    if (!PyArg_ParseTuple(args, "sOsO", &name, &path, &options, &log)) {
        return NULL;
    }
    dir = path == Py_None ? NULL : PyBytes_AsString(path);
    struct tracker_object *self = PyErr_Occurred() ? NULL : allocate(type, log);
    if (self == NULL) {
        return NULL;
    }
    struct roundel_error err;
    PyThreadState *thread = PyEval_SaveThread();
    enum roundel_status status =
        roundel_run_open(name, dir, options, keep_warning, self, &self->run, &err);
    PyEval_RestoreThread(thread);
    if (status != ROUNDEL_OK) {
        raise_status(status, err.message);
    }
    if (!tracking_speak((PyObject *)self)) {
        Py_CLEAR(self);
    }
    return (PyObject *)self;
}

PyObject *tracking_attach(struct roundel_run *run, PyObject *log)
{
    PyObject *module = PyImport_ImportModule("roundel._native");
    PyObject *type = module != NULL ? PyObject_GetAttrString(module, "Tracker") : NULL;
    struct tracker_object *self = type != NULL ? allocate((PyTypeObject *)type, log) : NULL;
    Py_XDECREF(type);
    Py_XDECREF(module);
    if (self != NULL && run != NULL) {
        self->run = run;
        run->listener = (struct listener){keep_warning, self};
    }
    return (PyObject *)self;
}

void tracking_detach(PyObject *tracker)
{
    ((struct tracker_object *)tracker)->run = NULL;
}

static void close_run(struct tracker_object *self, enum run_state state, const char *reason)
{
    struct roundel_run *run = self->run;
    self->run = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    run_close_as(run, state, reason);
    PyEval_RestoreThread(thread);
}

static PyObject *native_close(struct tracker_object *self, PyObject *args)
{
    int state;
    const char *reason;
    if (!PyArg_ParseTuple(args, "is", &state, &reason)) {
        return NULL;
    }
    close_run(self, (enum run_state)state, reason);
    return conclude(self);
}

static void native_dealloc(struct tracker_object *self)
{
    if (self->run != NULL) {
        close_run(self, RUN_STOPPED, "the program ended without closing the run");
    }
    Py_CLEAR(self->log);
    Py_CLEAR(self->warnings);
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyObject *native_dir(struct tracker_object *self, PyObject *Py_UNUSED(args))
{
    return self->run != NULL ? PyUnicode_DecodeFSDefault(roundel_run_dir(self->run))
                             : Py_NewRef(Py_None);
}

/* These two take only what needs no Python code to run, and never leave an exception. */

static bool take_step(PyObject *step, int64_t *out)
{
    int overflow = 0;
    *out = PyLong_CheckExact(step) ? PyLong_AsLongLongAndOverflow(step, &overflow) : STEP_NEXT;
    return step == Py_None || (overflow == 0 && *out != STEP_NEXT);
}

static bool log_number(struct roundel_run *run, PyObject *key, PyObject *value, int64_t step)
{
    bool whole = PyLong_CheckExact(value);
    if (!PyUnicode_CheckExact(key) || !(whole || PyFloat_Check(value))) {
        return false;
    }
    Py_ssize_t size;
    const char *name = PyUnicode_AsUTF8AndSize(key, &size);
    double number = whole ? PyLong_AsDouble(value) : PyFloat_AsDouble(value);
    if (name == NULL || strlen(name) != (size_t)size || (number == -1 && PyErr_Occurred())) {
        PyErr_Clear();
        return false;
    }
    roundel_run_log(run, name, step, number);
    return true;
}

static PyObject *native_log(struct tracker_object *self, PyObject *const *args, Py_ssize_t count)
{
    int64_t step;
    if (count != 2 || self->run == NULL || !PyDict_CheckExact(args[0]) ||
        !take_step(args[1], &step)) {
        return PyLong_FromLong(0);
    }
    PyObject *key, *value;
    Py_ssize_t logged = 0;
    bool all = true;
    for (Py_ssize_t at = 0; all && PyDict_Next(args[0], &at, &key, &value); logged += all) {
        all = log_number(self->run, key, value, step);
    }
    if (!tracking_speak((PyObject *)self)) {
        return NULL;
    }
    return all ? Py_NewRef(Py_None) : PyLong_FromSsize_t(logged);
}

/* What `put` takes beside the kinds of enum value_kind; _media.py mirrors it. */
enum { PUT_PIXELS = VALUE_KINDS, PUT_SAMPLES, PUT_REFUSAL, PUT_LINE };

static PyObject *native_put(struct tracker_object *self, PyObject *args)
{
    int kind;
    const char *name;
    PyObject *step;
    Py_buffer data;
    unsigned height = 0, width = 0, channels = 0;
    if (!PyArg_ParseTuple(args, "sOiy*|III", &name, &step, &kind, &data, &height, &width,
                          &channels)) {
        return NULL;
    }
    if (self->run != NULL) {
        struct tracker *tracker = self->run->tracker;
        struct mark mark = run_mark(self->run, name, STEP_NEXT);
        size_t size = (size_t)data.len;
        (void)take_step(step, &mark.step);
        if (kind == PUT_PIXELS) {
            tracker_pixels(tracker, &mark, data.buf, height, width, channels);
        } else if (kind == PUT_SAMPLES) {
            tracker_samples(tracker, &mark, data.buf, size / sizeof(double));
        } else if (kind == PUT_REFUSAL) { /* These three get bytes objects, which end in a NUL. */
            tracker_refuse(tracker, name, data.buf);
        } else if (kind == PUT_LINE) {
            tracker_line(tracker, LOG_ERROR, data.buf);
        } else if (kind == VALUE_ARTIFACT) {
            tracker_save(tracker, &mark, data.buf);
        } else {
            tracker_item(tracker, &mark, (enum value_kind)kind, data.buf, size);
        }
    }
    PyBuffer_Release(&data);
    return conclude(self);
}

/* ---- Reading. It all goes into one buffer, without Python's lock. ---- */

struct reading {
    const char *dir;
    const char *name; /* These two filter, unless they are NULL. */
    const char *site;
    FILE *out;
};

static enum status write_card(struct reading *reading, struct error *err)
{
    struct run_card card;
    enum status status = run_card_read(reading->dir, &card, err);
    if (status == STATUS_OK) {
        status = run_card_write(reading->out, reading->dir, &card, NULL, err);
    }
    run_card_clear(&card);
    return status;
}

/* A count, and so many points. */
static enum status write_points(void *out, const struct point *points, size_t count,
                                struct error *err)
{
    bool written = fwrite(&(uint64_t){count}, sizeof(uint64_t), 1, out) == 1 &&
                   fwrite(points, sizeof *points, count, out) == count;
    return written ? STATUS_OK : FAIL_MEMORY(err);
}

/* The name and the site, each with a NUL, and batches of points until an empty one. */
static enum status write_series(void *context, const struct series_info *info, struct error *err)
{
    const struct reading *reading = context;
    const char *site = info->key.site != NULL ? info->key.site : "";
    if (info->key.kind != VALUE_SCALAR ||
        (reading->name != NULL && strcmp(reading->name, info->key.name) != 0) ||
        (reading->site != NULL && strcmp(reading->site, site) != 0)) {
        return STATUS_OK;
    }
    (void)fprintf(reading->out, "%s%c%s%c", info->key.name, 0, site, 0);
    TRY(series_points(reading->dir, &info->key, 0, write_points, reading->out, err));
    return write_points(reading->out, &info->last, 0, err);
}

static enum status write_metrics(struct reading *reading, struct error *err)
{
    return series_list(reading->dir, SERIES_ALL, write_series, reading, err);
}

static PyObject *read_with(enum status (*write)(struct reading *reading, struct error *err),
                           PyObject *args)
{
    struct reading reading = {0};
    if (!PyArg_ParseTuple(args, "y|zz", &reading.dir, &reading.name, &reading.site)) {
        return NULL;
    }
    char *bytes = NULL;
    size_t size = 0;
    struct error err;
    PyThreadState *thread = PyEval_SaveThread();
    reading.out = open_memstream(&bytes, &size);
    enum status status = reading.out != NULL ? write(&reading, &err) : FAIL_MEMORY(&err);
    if (reading.out != NULL && fclose(reading.out) != 0 && status == STATUS_OK) {
        status = FAIL_MEMORY(&err);
    }
    PyEval_RestoreThread(thread);
    bool wrong = status == STATUS_INVALID || status == STATUS_NOT_FOUND;
    PyObject *result = status == STATUS_OK
                           ? PyBytes_FromStringAndSize(bytes, (Py_ssize_t)size)
                           : raise_status(wrong ? ROUNDEL_INVALID : ROUNDEL_FAILED, err.message);
    free(bytes);
    return result;
}

static PyObject *read_card(PyObject *Py_UNUSED(module), PyObject *args)
{
    return read_with(write_card, args);
}

static PyObject *read_metrics(PyObject *Py_UNUSED(module), PyObject *args)
{
    return read_with(write_metrics, args);
}

/* ---- Python's API wants these tables writable. ---- */

#define METHOD(name, flags) {#name, (PyCFunction)(void (*)(void))native_##name, flags, NULL}

static PyMethodDef methods[] = {
    METHOD(log, METH_FASTCALL),  METHOD(put, METH_VARARGS), METHOD(dir, METH_NOARGS),
    METHOD(close, METH_VARARGS), {NULL, NULL, 0, NULL},
};

static PyType_Slot slots[] = {
    {Py_tp_new, native_new},
    {Py_tp_dealloc, native_dealloc},
    {Py_tp_methods, methods},
    {0, NULL},
};

static PyType_Spec spec = {
    .name = "roundel._native.Tracker",
    .basicsize = sizeof(struct tracker_object),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = slots,
};

static PyMethodDef functions[] = {
    {"read_card", read_card, METH_VARARGS, NULL},
    {"read_metrics", read_metrics, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

int tracking_fill(PyObject *module)
{
    PyObject *type = PyType_FromSpec(&spec);
    int result = PyModule_AddObjectRef(module, "Tracker", type);
    Py_XDECREF(type);
    if (result != 0 ||
        PyModule_AddIntConstant(module, "LIMIT_CONFIG_BYTES", LIMIT_CONFIG_BYTES) != 0 ||
        PyModule_AddIntConstant(module, "LIMIT_ITEM_BYTES", LIMIT_TRACK_ITEM_BYTES) != 0) {
        return -1;
    }
    return PyModule_AddFunctions(module, functions);
}
