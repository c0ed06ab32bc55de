// How the core lives inside Python: other threads run meanwhile, Ctrl-C is heard, and a C++
// exception becomes a Python one. The few functions needed belong to Python's stable ABI, so they
// are declared here, and building takes no Python headers.
#pragma once

#include <atomic>
#include <new>
#include <stdexcept>

#include "math/simd.h"

extern "C" {
void* PyEval_SaveThread();
void PyEval_RestoreThread(void* thread);
int PyErr_CheckSignals();
void* PyErr_NoMemory();
void PyErr_SetString(void* type, const char* message);
extern void* PyExc_RuntimeError;
}

namespace raybeam {

// A signal handler has raised, and Python holds its exception.
struct Interrupted : std::exception {};

// A thread is either one of Python's, or a worker that one of those tells when to stop.
inline thread_local void* python_thread;
inline thread_local const std::atomic<bool>* told_to_stop;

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

inline void allow_interrupt() {
  if (told_to_stop) {
    if (*told_to_stop) throw Interrupted{};
    return;
  }
  PyEval_RestoreThread(python_thread);
  const bool raised = PyErr_CheckSignals() < 0;
  python_thread = PyEval_SaveThread();
  if (raised) throw Interrupted{};
}

// Products report their work here, so that Python handles its signals tens of times a second.
inline void allow_interrupt(Int multiplications) {
  static thread_local Int unchecked = 0;
  if ((unchecked += multiplications) < Int{1} << 28) return;
  unchecked = 0;
  allow_interrupt();
}

}  // namespace raybeam
