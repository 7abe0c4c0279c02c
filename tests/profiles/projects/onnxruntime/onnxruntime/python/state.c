#include <Python.h>
#include <numpy/arrayobject.h>
#include <re2.h>

#include "date.h"
#include "onnx.h"
#include "onnx.pb.h"

const char *PyInit_onnxruntime_pybind11_state(void) {
  int unused;
  // Trap: it calls Python, and its target names no libpython.
  return re2_matches() && Py_IsInitialized() ? "first edition" : ONNX_PROTO;
}
