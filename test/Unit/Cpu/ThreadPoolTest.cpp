// runPrograms.

#include "gdn/Runtime/Cpu/ThreadPool.h"

#include <gmock/gmock.h>

#include <atomic>
#include <cfenv>
#include <cstring>
#include <latch>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

using namespace gdn;
using llvm::cantFail;

namespace {

/// Runs `body` once on each of `threads` threads: no program returns before all
/// have started. It hangs if the pool gives fewer.
void runOnEachThread(int threads, size_t scratchBytes,
                     llvm::function_ref<void(int64_t, void *)> body) {
  std::latch started(threads);
  cantFail(runPrograms(threads, threads, scratchBytes,
                       [&](int64_t program, void *scratch) {
                         started.arrive_and_wait();
                         body(program, scratch);
                       }));
}

bool runsEachOnce(int64_t programs, int threads) {
  std::vector<std::atomic<int>> runs(programs);
  cantFail(runPrograms(programs, threads, 0,
                       [&](int64_t program, void *) { ++runs[program]; }));
  return std::ranges::all_of(runs, [](const auto &n) { return n == 1; });
}

TEST(ThreadPool, RunsEachProgramOnce) {
  for (int64_t programs : {0, 1, 2, 7, 1000, 100003})
    for (int threads : {1, 2, 5})
      EXPECT_TRUE(runsEachOnce(programs, threads))
          << programs << " " << threads;
}

TEST(ThreadPool, CallerTakesPart) {
  for (int threads : {1, 4}) {
    std::vector<std::thread::id> ids(threads);
    runOnEachThread(threads, 0, [&](int64_t program, void *) {
      ids[program] = std::this_thread::get_id();
    });
    EXPECT_EQ(std::ranges::count(ids, std::this_thread::get_id()), 1);
  }
}

TEST(ThreadPool, ASlowProgramHoldsUpNoOther) {
  std::latch others(19);
  std::atomic<int> finished = 0;
  cantFail(runPrograms(20, 2, 0, [&](int64_t program, void *) {
    program == 0 ? others.wait() : others.count_down();
    ++finished;
  }));
  EXPECT_EQ(finished, 20);
}

TEST(ThreadPool, ScratchIsPrivateAlignedAndKept) {
  auto collect = [](size_t bytes) {
    std::vector<uintptr_t> addresses(3);
    runOnEachThread(3, bytes, [&](int64_t program, void *scratch) {
      std::memset(scratch, 1, bytes);
      addresses[program] = reinterpret_cast<uintptr_t>(scratch);
    });
    std::ranges::sort(addresses);
    return addresses;
  };
  constexpr size_t kBytes = 1000001;
  std::vector<uintptr_t> first = collect(kBytes);
  for (uintptr_t address : first)
    EXPECT_EQ(address % 64, 0U);
  EXPECT_GE(first[1] - first[0], kBytes);
  EXPECT_GE(first[2] - first[1], kBytes);
  EXPECT_EQ(collect(100), first);
}

TEST(ThreadPool, ReportsScratchThatCannotBeHad) {
  bool ran = false;
  EXPECT_THAT(toString(runPrograms(4, 2, size_t{1} << 60,
                                   [&](int64_t, void *) { ran = true; })),
              testing::HasSubstr("cannot allocate"));
  EXPECT_FALSE(ran);
  EXPECT_TRUE(runsEachOnce(4, 2));
}

TEST(ThreadPool, SetsAndRestoresTheFloatMode) {
  volatile float tiny = 1e-20F, one = 1;
  std::fesetround(FE_UPWARD);
  runOnEachThread(3, 0, [&](int64_t, void *) {
    EXPECT_EQ(std::bit_cast<uint32_t>(tiny * tiny), 0U);
    EXPECT_EQ(one + tiny, 1);
  });
  EXPECT_GT(tiny * tiny, 0);
  EXPECT_GT(one + tiny, 1);
  std::fesetround(FE_TONEAREST);
}

TEST(ThreadPool, ConcurrentCallers) {
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 4; ++caller) {
    callers.emplace_back([caller] {
      for (int round = 0; round < 500; ++round)
        ASSERT_TRUE(runsEachOnce(1 + round % 40, 1 + caller));
    });
  }
}

TEST(ThreadPool, ChildOfAForkGetsWorkers) {
  // Another thread launches all the while, so some forks catch it mid-launch.
  std::jthread busy([](const std::stop_token &stop) {
    while (!stop.stop_requested())
      EXPECT_TRUE(runsEachOnce(8, 3));
  });
  ASSERT_TRUE(runsEachOnce(8, 3));
  for (int round = 0; round < 10; ++round) {
    pid_t child = fork();
    ASSERT_NE(child, -1);
    if (child == 0) {
      alarm(60);
      std::atomic<int> runs = 0;
      runOnEachThread(3, 64, [&](int64_t, void *) { ++runs; });
      _exit(runs == 3 ? 0 : 1);
    }
    int status = -1;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
  }
}

} // namespace
