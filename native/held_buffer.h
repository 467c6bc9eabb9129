// An object's memory, kept in place while the GIL is released.
#pragma once

#include <nanobind/nanobind.h>

namespace feedline {

struct HeldBuffer : Py_buffer {
  HeldBuffer(nanobind::handle object, int flags) {
    if (PyObject_GetBuffer(object.ptr(), this, flags) < 0) throw nanobind::python_error();
  }
  HeldBuffer(const HeldBuffer&) = delete;
  ~HeldBuffer() { PyBuffer_Release(this); }
};

}  // namespace feedline
