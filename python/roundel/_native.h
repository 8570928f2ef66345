/* What the two files of the extension module share. All of it needs Python's lock. */
#ifndef ROUNDEL_PYTHON_NATIVE_H
#define ROUNDEL_PYTHON_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "roundel.h"

/* Returns NULL. */
PyObject *raise_status(enum roundel_status status, const char *message);

/* Adds the type Tracker, and the functions that read runs. */
int tracking_fill(PyObject *module);

/* A Tracker for a site's run. Before the site is destroyed, tracking_detach makes it inert; it must
 * stay alive until afterwards, when tracking_speak passes on its last warnings. */
PyObject *tracking_attach(struct roundel_run *run, PyObject *log);
void tracking_detach(PyObject *tracker);
bool tracking_speak(PyObject *tracker);

#endif
