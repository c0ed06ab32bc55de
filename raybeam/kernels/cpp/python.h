// How the core lives inside Python: other threads run meanwhile, Ctrl-C is heard, and a C++
// exception becomes a Python one. The few functions needed belong to Python's stable ABI, so they
// are declared here, and building takes no Python headers.
#pragma once

#include <new>
#include <stdexcept>

#include "simd.h"

extern "C" {
void* PyEval_SaveThread();
void PyEval_RestoreThread(void* thread);
int PyErr_CheckSignals();
void* PyErr_NoMemory();
void PyErr_SetString(void* type, const char* message);
extern void* PyExc_RuntimeError;
}

namespace raybeam {

struct Interrupted {};  // a signal handler has raised, and Python holds its exception

inline thread_local void* python_thread;

// Run `work` without the global interpreter lock. ctypes raises any exception that is left set.
template <class Work>
void outside_python(Work work) {
  struct Unlocked {
    Unlocked() { python_thread = PyEval_SaveThread(); }
    // While Python exits, this ends a daemon thread by unwinding it.
    ~Unlocked() noexcept(false) { PyEval_RestoreThread(python_thread); }
  };
  try {
    Unlocked unlocked;
    work();
  } catch (const Interrupted&) {
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
}

// Products report their work here. Some tens of times a second, Python may handle its signals.
inline void allow_interrupt(Int multiplications) {
  static thread_local Int unchecked = 0;
  if ((unchecked += multiplications) < Int{1} << 28) return;
  unchecked = 0;
  PyEval_RestoreThread(python_thread);
  const bool raised = PyErr_CheckSignals() < 0;
  python_thread = PyEval_SaveThread();
  if (raised) throw Interrupted{};
}

}  // namespace raybeam
