// A launch borrows idle workers, offers each the same job, and works on it too.
//
// llvm::ThreadPool does not fit: its caller only waits, every task costs a
// wake-up through the kernel, and it hangs in the child of a fork.

#include "gdn/Runtime/Cpu/ThreadPool.h"

#include "KernelFloatMode.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/Support/Threading.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <new>
#include <pthread.h>
#include <system_error>
#include <thread>

using namespace llvm;
using namespace gdn;

namespace {

constexpr size_t kCacheLine = 64;
/// How long a thread polls before it sleeps: enough to bridge the gap between
/// a program's launches, too short to take a core from the caller's other work.
constexpr std::chrono::microseconds kPollTime(100);
/// Programs are claimed in batches, about this many for each thread, so that
/// tiny programs do not fight over the counter.
constexpr int64_t kBatchesPerThread = 64;
/// Room for any machine's cores, so that a launch allocates nothing.
constexpr unsigned kUsualThreads = 256;

/// A thread's scratch. It only grows, so later launches allocate nothing.
class Scratch {
public:
  [[nodiscard]] bool reserve(size_t bytes) {
    if (bytes <= capacity)
      return true;
    memory.reset(new (std::nothrow) Line[(bytes - 1) / sizeof(Line) + 1]);
    capacity = memory ? bytes : 0;
    return memory != nullptr;
  }
  void *get() const { return memory.get(); }

private:
  struct alignas(kCacheLine) Line {
    char bytes[kCacheLine];
  };
  std::unique_ptr<Line[]> memory;
  size_t capacity = 0;
};

/// Each thread has a stretch of the programs, and helps with the others' when
/// its own is done. Threads that wrote side by side would fault on the same
/// fresh pages, and each of them would clear every one.
class Job {
public:
  Job(function_ref<void(int64_t, void *)> body, int64_t programs, int64_t team)
      : body(body),
        batch(std::max<int64_t>(1, programs / (team * kBatchesPerThread))),
        stretches(team) {
    uint64_t end = 0;
    for (auto [i, stretch] : enumerate(stretches)) {
      stretch.next = end;
      stretch.end = end += programs / team + (int64_t(i) < programs % team);
    }
  }

  /// Runs programs until none is left to claim.
  void work(const Scratch &scratch) {
    KernelFloatMode mode;
    size_t own = arrivals++;
    for (size_t i = 0; i < stretches.size(); ++i) {
      Stretch &stretch = stretches[(own + i) % stretches.size()];
      std::atomic_ref next(stretch.next);
      while (next < stretch.end) {
        uint64_t first = next.fetch_add(batch);
        for (uint64_t p = first; p < std::min(first + batch, stretch.end); ++p)
          body(static_cast<int64_t>(p), scratch.get());
      }
    }
  }

private:
  struct alignas(kCacheLine) Stretch {
    uint64_t next, end;
  };

  function_ref<void(int64_t, void *)> body;
  uint64_t batch;
  std::atomic<size_t> arrivals = 0;
  SmallVector<Stretch, kUsualThreads> stretches;
};

/// A thread that serves one borrower at a time.
class alignas(kCacheLine) Worker {
public:
  /// Null if the system has no thread to give. A worker lives as long as the
  /// process: joining threads in static destructors invites deadlock.
  static Worker *start() {
    try {
      auto worker = std::make_unique<Worker>();
      std::thread(&Worker::serve, worker.get()).detach();
      return worker.release();
    } catch (const std::exception &) {
      return nullptr;
    }
  }

  /// A worker that cannot get its scratch leaves the job to the others.
  void offer(Job &offered, size_t scratchBytes) {
    if (!scratch.reserve(scratchBytes))
      return;
    job = &offered;
    announce(State::Offered);
  }

  /// Returns once the worker no longer uses the job. One that has yet to wake
  /// is not waited for.
  void withdraw() {
    if (!change(State::Offered, State::Idle))
      await(State::Idle);
  }

private:
  enum class State : uint8_t { Idle, Offered, Working };

  [[noreturn]] void serve() {
    set_thread_name("gdn-worker");
    while (true) {
      await(State::Offered);
      if (!change(State::Offered, State::Working))
        continue;
      job->work(scratch);
      announce(State::Idle);
    }
  }

  bool change(State from, State to) {
    return state.compare_exchange_strong(from, to);
  }

  void announce(State next) {
    {
      std::scoped_lock lock(mutex);
      state = next;
    }
    changed.notify_all();
  }

  void await(State wanted) {
    auto deadline = std::chrono::steady_clock::now() + kPollTime;
    while (std::chrono::steady_clock::now() < deadline) {
      if (state == wanted)
        return;
      std::this_thread::yield();
    }
    std::unique_lock lock(mutex);
    changed.wait(lock, [&] { return state == wanted; });
  }

  std::atomic<State> state = State::Idle;
  /// These two are the borrower's to write while the state is Idle.
  Job *job = nullptr;
  Scratch scratch;
  std::mutex mutex;
  std::condition_variable changed;
};

using Team = SmallVector<Worker *, kUsualThreads>;

/// Holds as many workers as the widest launch has asked for, however many
/// launches run at once.
class Pool {
public:
  /// Gives fewer than `wanted` if other launches hold the rest.
  Team borrow(size_t wanted) {
    std::scoped_lock lock(mutex);
    for (; started < wanted; ++started) {
      Worker *worker = Worker::start();
      if (!worker)
        break;
      idle.push_back(worker);
    }
    // The last to return are the likeliest to be awake.
    size_t kept = idle.size() - std::min(wanted, idle.size());
    Team workers(idle.begin() + kept, idle.end());
    idle.truncate(kept);
    return workers;
  }

  void giveBack(ArrayRef<Worker *> workers) {
    std::scoped_lock lock(mutex);
    idle.append(workers.begin(), workers.end());
  }

private:
  std::mutex mutex;
  Team idle;
  size_t started = 0;
};

} // namespace

/// A fork copies neither the threads nor a usable mutex, so the child abandons
/// its parent's pool. The first is made when the library is loaded: a fork in
/// the middle of a first use would leave that unfinished for ever.
static Pool *pool = [] {
  pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
  return new Pool;
}();

static thread_local Scratch callerScratch;

Error gdn::reserveScratch(size_t bytes) {
  if (callerScratch.reserve(bytes))
    return Error::success();
  return createStringError(std::errc::not_enough_memory,
                           "cannot allocate %zu bytes of scratch for a kernel",
                           bytes);
}

Error gdn::runPrograms(int64_t programs, int threads, size_t scratchBytes,
                       function_ref<void(int64_t, void *)> body) {
  if (programs <= 0)
    return Error::success();
  if (Error error = reserveScratch(scratchBytes))
    return error;

  int64_t team = std::clamp<int64_t>(threads, 1, programs);
  Job job(body, programs, team);
  if (team == 1) {
    job.work(callerScratch);
    return Error::success();
  }
  Team workers = pool->borrow(team - 1);
  for (Worker *worker : workers)
    worker->offer(job, scratchBytes);
  job.work(callerScratch);
  for (Worker *worker : workers)
    worker->withdraw();
  pool->giveBack(workers);
  return Error::success();
}
