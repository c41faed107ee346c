// When the cache compiles, and what it survives.

#include "gdn/Runtime/Cache/ProgramCache.h"

#include "Interpose.h"
#include "Samples.h"
#include "Sandbox.h"

#include <gmock/gmock.h>

#include <latch>
#include <thread>

using namespace gdn;
using namespace gdn::test;
using namespace std::chrono_literals;
using enum Origin;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
namespace fs = std::filesystem;

namespace {
struct ProgramCacheTest : testing::Test {
  static Origin get(ProgramCache &cache, int number = 1) {
    ProgramCache::Found found = llvm::cantFail(
        cache.get(getKey(number), [&] { return getProgram(number); }));
    EXPECT_EQ(found.program->binary.code, getProgram(number).binary.code);
    return found.origin;
  }

  /// As a process does that has just started.
  Origin getAfresh(int number = 1) const {
    ProgramCache cache(options);
    return get(cache, number);
  }

  std::string getPath(int number) const {
    return CacheFolder(options.cacheFolder).getPath(getKey(number));
  }

  TemporaryFolder root;
  std::vector<std::string> notes, warnings;
  JitOptions options{
      .cacheFolder = root.path + "/cache",
      .log = [this](LogLevel level, std::string_view text) {
        (level == LogLevel::Info ? notes : warnings).emplace_back(text);
      }};
};
} // namespace

TEST_F(ProgramCacheTest, TriesMemoryThenDiskThenCompiles) {
  EXPECT_EQ(getAfresh(), Compiled);
  EXPECT_THAT(notes, ElementsAre("cache miss: there is no " + getPath(1)));

  ProgramCache cache(options);
  EXPECT_EQ(get(cache), DiskCache);
  EXPECT_EQ(get(cache, 2), Compiled);
  FileHook hook(root.path, [](std::string_view call) {
    ADD_FAILURE() << "a hit in memory called " << call;
    return 0;
  });
  EXPECT_EQ(get(cache), MemoryCache);
  EXPECT_EQ(get(cache, 2), MemoryCache);
  EXPECT_THAT(cache.getCounters(), testing::FieldsAre(1, 2, 1, 1, 0));
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(ProgramCacheTest, RepairsDamagedEntries) {
  getAfresh(1);
  getAfresh(2);
  std::string good = readFile(getPath(1)), flipped = good;
  flipped[good.size() / 2] ^= 1;
  for (const std::string &bad : {std::string(), good.substr(0, good.size() - 1),
                                 flipped, readFile(getPath(2))}) {
    writeFile(getPath(1), bad);
    warnings.clear();
    EXPECT_EQ(getAfresh(), Compiled);
    EXPECT_THAT(warnings, ElementsAre(HasSubstr("cannot use " + getPath(1))));
    EXPECT_EQ(readFile(getPath(1)), good);
    EXPECT_EQ(getAfresh(), DiskCache);
  }
}

TEST_F(ProgramCacheTest, NeverKeepsAFailedCompile) {
  ProgramCache cache(options);
  auto found = cache.get(getKey(1), []() -> llvm::Expected<CompiledProgram> {
    return llvm::createStringError("no");
  });
  EXPECT_EQ(llvm::toString(found.takeError()), "no");
  EXPECT_THROW(
      llvm::cantFail(cache.get(
          getKey(1), []() -> CompiledProgram { throw std::bad_alloc(); })),
      std::bad_alloc);
  EXPECT_THAT(listFolder(options.cacheFolder), IsEmpty());
  EXPECT_EQ(get(cache), Compiled);
}

TEST_F(ProgramCacheTest, AFailedWriteWarnsOnceAndLeavesNothing) {
  for (auto [failing, error] : {std::pair("mkdir", EROFS),
                                {"create", EROFS},
                                {"create", EACCES},
                                {"write", ENOSPC},
                                {"fsync", EIO},
                                {"close", EDQUOT},
                                {"link", ESTALE}}) {
    SCOPED_TRACE(failing);
    warnings.clear();
    FileHook hook(options.cacheFolder, [&](std::string_view call) {
      return call == failing ? error : 0;
    });
    ProgramCache cache(options);
    EXPECT_EQ(get(cache, 1), Compiled);
    EXPECT_EQ(get(cache, 2), Compiled);
    EXPECT_EQ(get(cache, 1), MemoryCache);
    EXPECT_THAT(warnings, ElementsAre(HasSubstr(std::strerror(error))));
    EXPECT_EQ(cache.getCounters().diskFailures, 2U);
    EXPECT_THAT(listFolder(options.cacheFolder), IsEmpty());
  }
}

TEST_F(ProgramCacheTest, AFailedReadIsAMiss) {
  getAfresh();
  for (std::string_view failing : {"open", "read"}) {
    warnings.clear();
    FileHook hook(root.path,
                  [&](auto call) { return call == failing ? ESTALE : 0; });
    EXPECT_EQ(getAfresh(), Compiled);
    EXPECT_THAT(warnings, ElementsAre(HasSubstr(std::strerror(ESTALE))));
  }
  EXPECT_EQ(getAfresh(), DiskCache);
}

TEST_F(ProgramCacheTest, InterruptedCallsAreRepeated) {
  std::map<std::string_view, int> counts;
  FileHook hook(root.path, [&](std::string_view call) {
    bool interruptible = call != "mkdir" && call != "close" && call != "link";
    return interruptible && counts[call]++ % 2 == 0 ? EINTR : 0;
  });
  EXPECT_EQ(getAfresh(), Compiled);
  EXPECT_EQ(getAfresh(), DiskCache);
}

TEST_F(ProgramCacheTest, ReadsFromAnUnwritableFolder) {
  getAfresh();
  FileHook hook(root.path, [](std::string_view call) {
    return call == "open" || call == "read" ? 0 : EROFS;
  });
  ProgramCache cache(options);
  EXPECT_EQ(get(cache, 2), Compiled);
  EXPECT_EQ(get(cache, 1), DiskCache);
}

TEST_F(ProgramCacheTest, Modes) {
  getAfresh();
  auto old = fs::last_write_time(getPath(1)) - 1h;
  fs::last_write_time(getPath(1), old);

  options.cacheMode = CacheMode::Off;
  EXPECT_EQ(getAfresh(1), Compiled);
  EXPECT_EQ(getAfresh(2), Compiled);
  EXPECT_EQ(notes.back(), "cache miss: the disk cache is off");
  options.cacheMode = CacheMode::ReadOnly;
  EXPECT_EQ(getAfresh(1), DiskCache);
  EXPECT_EQ(getAfresh(2), Compiled);
  EXPECT_THAT(listFolder(options.cacheFolder), ElementsAre(getPath(1)));
  EXPECT_EQ(fs::last_write_time(getPath(1)), old);

  options.cacheMode = CacheMode::ReadWrite;
  EXPECT_EQ(getAfresh(1), DiskCache);
  EXPECT_GT(fs::last_write_time(getPath(1)), old);
}

TEST_F(ProgramCacheTest, PrunesAfterAWriteButNotAfterEach) {
  getAfresh(1);
  fs::last_write_time(getPath(1), fs::last_write_time(getPath(1)) - 1h);
  options.cacheBoundBytes = fs::file_size(getPath(1));
  ProgramCache cache(options);
  get(cache, 2);
  EXPECT_THAT(listFolder(options.cacheFolder), ElementsAre(getPath(2)));
  get(cache, 3);
  EXPECT_EQ(listFolder(options.cacheFolder).size(), 2U);
}

TEST_F(ProgramCacheTest, SkipsAnEntryLargerThanTheBound) {
  getAfresh(1);
  options.cacheBoundBytes = fs::file_size(getPath(1));
  EXPECT_EQ(getAfresh(10), Compiled);
  EXPECT_THAT(notes.back(), HasSubstr("exceed the cache's bound"));
  EXPECT_THAT(listFolder(options.cacheFolder), ElementsAre(getPath(1)));
}

TEST_F(ProgramCacheTest, ThreadsShareOneCompileAndOtherKeysDoNotWait) {
  options.log = nullptr;
  ProgramCache cache(options);
  std::latch compiling(1), mayFinish(1);
  std::vector<std::jthread> threads;
  threads.emplace_back([&] {
    llvm::cantFail(cache.get(getKey(1), [&] {
      compiling.count_down();
      mayFinish.wait();
      return getProgram(1);
    }));
  });
  compiling.wait();
  for (int i = 0; i < 7; ++i)
    threads.emplace_back([&] { EXPECT_EQ(get(cache, 1), MemoryCache); });
  EXPECT_EQ(get(cache, 2), Compiled);
  mayFinish.count_down();
  threads.clear();
  EXPECT_EQ(cache.getCounters().compiles, 2U);
}

TEST_F(ProgramCacheTest, EachThreadGetsItsOwnFailure) {
  options.log = nullptr;
  ProgramCache cache(options);
  std::vector<std::jthread> threads(8);
  for (size_t i = 0; i < threads.size(); ++i)
    threads[i] = std::jthread([&, name = std::to_string(i)] {
      auto found =
          cache.get(getKey(1), [&]() -> llvm::Expected<CompiledProgram> {
            std::this_thread::yield();
            return llvm::createStringError(name);
          });
      EXPECT_EQ(llvm::toString(found.takeError()), name);
    });
}
