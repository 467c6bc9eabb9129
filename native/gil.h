// Running without the GIL, in threads that may outlive the interpreter.
#pragma once

#include <Python.h>
#include <unistd.h>

namespace feedline {

// At exit Python before 3.14 ends a daemon thread by unwinding it from the call that takes the GIL back. That would
// run destructors without the GIL and crash, so the thread sleeps instead, as it does in later versions.
template <typename Work>
void without_gil(Work work) {
  static_assert(noexcept(work()));
  PyThreadState* thread = PyEval_SaveThread();
  work();
  try {
    PyEval_RestoreThread(thread);
  } catch (...) {
    for (;;) pause();
  }
}

}  // namespace feedline
