// The cache with the real compiler. Unit/Runtime tests its files in detail.

#include "Harness.h"
#include "Interpose.h"

#include <cstring>
#include <link.h>

using namespace gdn;
using namespace gdn::test;
using enum Origin;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

/// Compiles the program, and checks that it works.
static Origin use(const Jit &jit, const std::string &text = getScaleProgram(),
                  int64_t misalignment = 0) {
  Program program = jit.compile(text, {.device = "cpu"});
  Tensor x = Tensor::iota({90}).view({5, 7}, {7, 1 + misalignment});
  if (Invocation(program, {x, Tensor::scalar(2)}).run().getValues() !=
      x.getValues(2))
    throw std::logic_error("the program gave a wrong result");
  return program.getCompileInfo().origin;
}

namespace {
struct Cache : testing::Test {
  TemporaryFolder root;
  std::vector<std::string> warnings;
  JitOptions options{.cacheFolder = root.path + "/cache",
                     .log = [this](LogLevel level, std::string_view text) {
                       if (level == LogLevel::Warning)
                         warnings.emplace_back(text);
                     }};
};
} // namespace

TEST_F(Cache, KeepsProgramsAndTheirVariants) {
  Jit first(options), second(options);
  EXPECT_THAT(listFolder(root.path), IsEmpty());
  EXPECT_EQ(use(first, getScaleProgram(), 1), Compiled);
  EXPECT_EQ(use(first), MemoryCache);
  EXPECT_THAT(first.getCacheCounters(), testing::FieldsAre(2, 1, 0, 2, 0));
  EXPECT_EQ(use(second, getScaleProgram(), 1), DiskCache);
  EXPECT_THAT(second.getCacheCounters(), testing::FieldsAre(0, 0, 2, 0, 0));
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(Cache, SpellingAndLocationsDoNotMatter) {
  std::string text = getScaleProgram();
  use(Jit(options), text);
  text = replaceAll(text, "%source", "%renamed");
  text = replaceAll(text, "tile.program_id 0",
                    R"(tile.program_id 0 loc("b":1:2))");
  EXPECT_EQ(use(Jit(options), "// A comment.\n\n" + text), DiskCache);
  EXPECT_EQ(Jit(options)
                .precompile(text, "cpu", {.schedule = "simd", .fileName = "c"})
                .info.origin,
            DiskCache);
}

TEST_F(Cache, WhatChangesTheCodeMisses) {
  Jit jit(options);
  auto misses = [&](const CausalConv1d &op, const char *target) {
    return !jit.precompile(toIR(op), target).info.isCacheHit();
  };
  EXPECT_TRUE(misses({.channels = 16}, "cpu"));
  EXPECT_FALSE(misses({.channels = 16}, "cpu"));
  EXPECT_TRUE(misses({.channels = 16, .deterministic = false}, "cpu"));
  EXPECT_TRUE(
      misses({.channels = 16, .tiling = Tiling{"simd", 32, 16, 1}}, "cpu"));
#ifdef __x86_64__
  EXPECT_TRUE(misses({.channels = 16}, "cpu:x86-64-v3"));
  EXPECT_TRUE(misses({.channels = 16}, "cpu:x86-64-v4"));
#endif
  SKIP_WITHOUT_NVRTC();
  EXPECT_TRUE(misses({.channels = 16}, "sm_86"));
  EXPECT_TRUE(misses({.channels = 16}, "sm_89"));
}

TEST_F(Cache, TheNvrtcInTheKeyIsTheOneThatCompiles) {
  SKIP_WITHOUT_NVRTC();
  Jit jit(options);
  jit.precompile(getScaleProgram(), "sm_80");
  TemporaryFolder other;
  std::string path = other.path + "/libnvrtc.so.12";
  writeFile(path, "not a library");
  ScopedVariable nvrtc("GDN_NVRTC", path.c_str());
  EXPECT_REFUSED(jit.precompile(getScaleProgram(), "sm_80"), Unavailable, path);
  EXPECT_EQ(jit.listCache().size(), 1U);
}

TEST_F(Cache, AFailedCompileLeavesNothing) {
  Jit jit(options);
  for (const char *file : {"a.mlir", "b.mlir"})
    EXPECT_REFUSED(jit.precompile("func.func @f(%n: index) { return }", "cpu",
                                  {.fileName = file}),
                   InvalidProgram, file);
  EXPECT_THAT(listFolder(root.path), IsEmpty());
}

TEST_F(Cache, ListsVerifiesRepairsAndClears) {
  Jit jit(options);
  use(jit);
  using testing::_;
  ASSERT_THAT(jit.listCache(), ElementsAre(testing::FieldsAre(
                                   _, _, _, "scale_and_copy", "cpu", "")));
  EXPECT_THAT(jit.verifyCache(), IsEmpty());

  std::string path = jit.listCache()[0].path;
  writeFile(path, readFile(path).substr(0, 200));
  EXPECT_THAT(jit.verifyCache(),
              ElementsAre(testing::Field(&CacheEntry::path, path)));
  EXPECT_EQ(use(Jit(options)), Compiled);
  EXPECT_THAT(jit.verifyCache(), IsEmpty());

  EXPECT_EQ(jit.clearCache(), 1U);
  EXPECT_EQ(use(Jit(options)), Compiled);
}

TEST_F(Cache, EightProcessesStartCold) {
  std::array<pid_t, 8> children;
  for (pid_t &child : children)
    child = startChild([&] {
      use(Jit(options));
      return warnings.empty();
    });
  for (pid_t child : children)
    EXPECT_EQ(waitFor(child), 0);
  EXPECT_EQ(listFolder(options.cacheFolder).size(), 1U);
  EXPECT_EQ(use(Jit(options)), DiskCache);
}

TEST_F(Cache, DiskErrorsStillGiveResults) {
  for (int error : {ENOSPC, EROFS, ESTALE}) {
    warnings.clear();
    FileHook hook(root.path, [&](std::string_view) { return error; });
    EXPECT_EQ(use(Jit(options)), Compiled);
    EXPECT_THAT(warnings, testing::Contains(HasSubstr("kept in memory only")));
  }
}

TEST_F(Cache, FindsItsFolder) {
  auto getFolder = [] { return Jit().getOptions().cacheFolder; };
  ScopedVariable own("GDN_CACHE_DIR", nullptr), xdg("XDG_CACHE_HOME", nullptr);
  ScopedVariable home("HOME", root.path.c_str());
  EXPECT_EQ(getFolder(), root.path + "/.cache/gdn");
  ScopedVariable relative("XDG_CACHE_HOME", "relative");
  EXPECT_EQ(getFolder(), root.path + "/.cache/gdn");
  ScopedVariable absolute("XDG_CACHE_HOME", (root.path + "/xdg").c_str());
  EXPECT_EQ(getFolder(), root.path + "/xdg/gdn");
  ScopedVariable named("GDN_CACHE_DIR", "named");
  EXPECT_EQ(getFolder(), std::filesystem::absolute("named"));
  EXPECT_EQ(Jit(options).getOptions().cacheFolder, options.cacheFolder);
}

TEST_F(Cache, WorksWithNoHome) {
  ScopedVariable own("GDN_CACHE_DIR", ""), xdg("XDG_CACHE_HOME", nullptr),
      home("HOME", nullptr);
  options.cacheFolder = "";
  Jit jit(options);
  EXPECT_EQ(use(jit, getScaleProgram(), 1), Compiled);
  EXPECT_EQ(use(jit), MemoryCache);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("HOME")));
  EXPECT_THAT(jit.listCache(), IsEmpty());
}

static bool isNvrtcLoaded() {
  return dl_iterate_phdr(
      [](dl_phdr_info *object, size_t, void *) -> int {
        return std::strstr(object->dlpi_name, "libnvrtc") != nullptr;
      },
      nullptr);
}

/// Warms a cache, and has a newly started process find the program in it.
static void expectHitInNewProcess(const std::string &device) {
  // GoogleTest starts this binary again, and runs the test up to EXPECT_EXIT.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  constexpr const char *kVariable = "GDN_TEST_WARM_CACHE";
  auto getOrigin = [&] {
    return Jit({.cacheFolder = std::getenv(kVariable)})
        .compile(getScaleProgram(), {.device = device})
        .getCompileInfo()
        .origin;
  };
  std::optional<TemporaryFolder> folder;
  std::optional<ScopedVariable> variable;
  if (!std::getenv(kVariable)) {
    if (device != "cpu")
      SKIP_WITHOUT_NVRTC();
    variable.emplace(kVariable, folder.emplace().path.c_str());
    ASSERT_EQ(getOrigin(), Compiled);
    ASSERT_TRUE(device == "cpu" || isNvrtcLoaded());
  }
  EXPECT_EXIT(_exit(getOrigin() != DiskCache ? 1
                    : isNvrtcLoaded()        ? 2
                                             : 0),
              testing::ExitedWithCode(0), "");
}

TEST(CacheDeathTest, TwoProcessesComputeTheSameKey) {
  expectHitInNewProcess("cpu");
}

TEST(CacheDeathTest, AHitDoesNotLoadNvrtc) {
  expectHitInNewProcess("emu:sm_80");
}
