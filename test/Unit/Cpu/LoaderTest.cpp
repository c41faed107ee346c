// CpuModule: loading object files, and what it refuses.

#include "Kernels.h"

#include <thread>

using namespace gdn;
using namespace gdn::test;
using testing::HasSubstr;

namespace {

const char *const kFill = R"(
  tile.kernel @"$name"(%o: memref<?x16xf32>) {
    %c0 = arith.constant 0 : index
    %p = tile.program_id 0
    %t = arith.constant dense<$value> : tensor<16xf32>
    tile.store %t, %o[%p, %c0] along [1] : tensor<16xf32> -> memref<?x16xf32>
  })";

Binary compileFill(const std::string &value) {
  return compile(fill(kFill, {{"name", "fill"}, {"value", value}}), getHost());
}

std::unique_ptr<CpuModule> load(const Binary &binary) {
  return llvm::cantFail(CpuModule::load(binary, getHost()));
}

std::string getLoadError(const Binary &binary, const Target &target) {
  return toString(CpuModule::load(binary, target).takeError());
}

Floats launch(const CpuModule &module, size_t kernel) {
  Floats o(32);
  EXPECT_EQ(toString(module.launch(kernel, {addressOf(o), 2, 2, 1, 1}, 0)), "");
  return o;
}

TEST(Loader, KernelsKeepTheirOrderWhateverTheirNames) {
  auto module = load(
      compile(fill(kFill, {{"name", "memset"}, {"value", "1.0"}}) +
                  fill(kFill, {{"name", "gdn_kernel_0"}, {"value", "2.0"}}),
              getHost()));
  EXPECT_EQ(launch(*module, 0), Floats(32, 1));
  EXPECT_EQ(launch(*module, 1), Floats(32, 2));
}

TEST(Loader, ModulesAreIndependentAndThreadSafe) {
  std::vector<std::jthread> threads;
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([i] {
      Binary binary = compileFill(std::to_string(i) + ".0");
      for (int round = 0; round < 20; ++round)
        EXPECT_EQ(launch(*load(binary), 0), Floats(32, static_cast<float>(i)));
    });
  }
}

TEST(Loader, CompilingTwiceGivesTheSameBytes) {
  EXPECT_TRUE(compileFill("1.0").code == compileFill("1.0").code);
}

TEST(Loader, EmptyGridRunsNothing) {
  auto module = load(compileFill("1.0"));
  EXPECT_EQ(toString(module->launch(0, {0, 0, 5, 0, 5}, 2)), "");
  EXPECT_EQ(toString(module->launch(0, {0, 0, -1, -1, 1}, 2)), "");
}

TEST(Loader, RefusesBadLaunches) {
  auto module = load(compileFill("1.0"));
  EXPECT_THAT(toString(module->launch(0, {0, 0, 1LL << 40, 1LL << 40, 1}, 1)),
              HasSubstr("too many programs"));
  EXPECT_THAT(toString(module->launch(0, {0, 0, 1, 1, 1}, -2)),
              HasSubstr("cannot run on -2 threads"));
}

TEST(Loader, RefusesBadObjects) {
  Binary good = compileFill("1.0"), bad = good;
  bad.code = "not an object file";
  EXPECT_THAT(getLoadError(bad, getHost()), HasSubstr("cannot load"));
  bad.code = good.code.substr(0, good.code.size() / 2);
  EXPECT_THAT(getLoadError(bad, getHost()), HasSubstr("cannot load"));
  bad = good;
  bad.kernels[0].symbol = "absent";
  EXPECT_THAT(getLoadError(bad, getHost()), HasSubstr("absent"));
}

TEST(Loader, ResolvesNoMathLibrary) {
  Binary binary = compile(R"(
    tile.kernel @sine(%o: memref<16xf32>, %x: f32) {
      %c0 = arith.constant 0 : index
      %s = math.sin %x : f32
      %t = tile.splat %s : tensor<16xf32>
      tile.store %t, %o[%c0] along [0] : tensor<16xf32> -> memref<16xf32>
    })",
                          getHost());
  EXPECT_THAT(getLoadError(binary, getHost()), HasSubstr("sinf"));
}

TEST(Loader, RefusesCodeForAnotherProcessor) {
  Target target = getHost();
  target.features += ",+avx4096";
  EXPECT_THAT(getLoadError({}, target), HasSubstr("lacks avx4096"));
  EXPECT_THAT(getLoadError({}, Target::getCudaTargets().front()),
              HasSubstr("cannot run code for sm_80"));
}

} // namespace
