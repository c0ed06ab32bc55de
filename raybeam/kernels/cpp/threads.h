// Threads that share out numbered tasks. The caller is one of them.
#pragma once

#include <unistd.h>

#include <cfenv>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "math/matrix.h"
#include "python.h"

namespace raybeam {

using Job = std::function<void(Int task)>;

class Workers {
 public:
  ~Workers() {
    with_lock([&] { closing_ = true; });
    wake_.notify_all();
    for (std::thread& thread : threads_) thread.join();
  }

  // Return when all tasks are done. After an exception, return when all have stopped.
  void run(Int threads, Int tasks, const Job& job) {
    while (length(threads_) + 1 < threads) threads_.emplace_back([this] { serve(); });
    with_lock([&] {
      job_ = &job, tasks_ = tasks, next_ = 0, failure_ = nullptr, stop_ = false;
      std::fegetenv(&rounding_);
    });
    const std::unique_ptr<Workers, void (*)(Workers*)> on_leaving(this, call_off);
    wake_.notify_all();
    for (Int task; (task = with_lock([&] { return next_++; })) < tasks;) job(task);
    while (!are_done_within(std::chrono::milliseconds(20))) allow_interrupt();
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  template <class Work>
  std::invoke_result_t<Work> with_lock(Work work) {
    const std::lock_guard lock(mutex_);
    return work();
  }

  bool are_done_within(std::chrono::milliseconds time) {
    std::unique_lock lock(mutex_);
    return done_.wait_for(lock, time, [&] { return busy_ == 0; });
  }

  static void call_off(Workers* workers) {
    std::unique_lock lock(workers->mutex_);
    workers->next_ = workers->tasks_, workers->stop_ = true;
    workers->done_.wait(lock, [&] { return workers->busy_ == 0; });
  }

  void serve() {
    told_to_stop = &stop_;
    std::unique_lock lock(mutex_);
    while (wake_.wait(lock, [&] { return closing_ || next_ < tasks_; }), !closing_) {
      const Int task = next_++;
      std::exception_ptr failure;
      ++busy_;
      lock.unlock();
      try {
        std::fesetenv(&rounding_);  // which says whether tiny numbers are flushed to zero
        (*job_)(task);
      } catch (const std::exception&) {
        failure = std::current_exception();
      }
      lock.lock();
      if (failure) failure_ = std::move(failure);
      if (--busy_ == 0) done_.notify_one();
    }
  }

  std::vector<std::thread> threads_;
  std::mutex mutex_;
  std::condition_variable wake_, done_;
  const Job* job_ = nullptr;
  Int tasks_ = 0, next_ = 0, busy_ = 0;
  std::fenv_t rounding_;
  std::exception_ptr failure_;
  std::atomic<bool> stop_ = false;
  bool closing_ = false;
};

// Starts workers when they are first needed, and new ones in a forked process, which has none.
class Team {
 public:
  ~Team() { forget_if_forked(); }

  void run(Int threads, Int tasks, const Job& job) {
    if (std::min(threads, tasks) <= 1) {
      for (Int task = 0; task < tasks; ++task) job(task);
      return;
    }
    forget_if_forked();
    if (!workers_) workers_ = std::make_unique<Workers>(), process_ = getpid();
    workers_->run(std::min(threads, tasks), tasks, job);
  }

 private:
  void forget_if_forked() {
    if (process_ != getpid()) static_cast<void>(workers_.release());
  }

  std::unique_ptr<Workers> workers_;
  pid_t process_ = 0;
};

}  // namespace raybeam
