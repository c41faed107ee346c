// What the driver is asked to do, with hand-written PTX on the emulated table.

#include "gdn/Runtime/Cuda/CudaModule.h"
#include "gdn/Runtime/Cuda/EmulatedDriver.h"

#include "Interpose.h"

#include <gmock/gmock.h>

using namespace gdn;
using namespace gdn::cuda;
using testing::HasSubstr;

/// Stores to its shared memory at the offset in its one slot.
static constexpr const char *kPtx = R"(
.version 7.0
.target sm_80
.address_size 64
.extern .shared .align 16 .b8 memory[];
.visible .entry poke(.param .u64 offset, .param .u64 first) {
  .reg .b32 %r<3>;
  ld.param.u32 %r0, [offset];
  mov.u32 %r1, memory;
  add.u32 %r2, %r0, %r1;
  st.shared.u32 [%r2], %r0;
  ret;
})";

namespace {
struct CudaModuleTest : testing::Test {
  /// Returns the error, or "".
  std::string run(const KernelInfo &kernel, int64_t programs, int64_t offset,
                  const std::string &ptx = kPtx) {
    auto module =
        CudaModule::load({table, asContext(gpu), gpu.maxGrid.x}, ptx, kernel);
    if (!module)
      return llvm::toString(module.takeError());
    LaunchPlan plan{.steps = {{plan::Opcode::Constant, programs},
                              {plan::Opcode::Constant, offset}},
                    .launches = {{.programs = 0, .slots = {{.value = 1}}}}};
    Call call(plan, {});
    llvm::cantFail(call.evaluate());
    size_t before = test::getAllocationCount();
    llvm::Error error = (*module)->launch(call, stream.asStream(), &maps);
    allocations = test::getAllocationCount() - before;
    return llvm::toString(std::move(error));
  }

  emu::Device gpu = llvm::cantFail(emu::Device::get("sm_86"));
  LaunchTable table = getEmulatedTable();
  EmulatedStream stream;
  TensorMapCounters maps;
  /// Made by the last launch.
  size_t allocations = 0;
};
} // namespace

TEST_F(CudaModuleTest, OptsInToLargeSharedMemory) {
  for (int64_t bytes : {48 * 1024, 48 * 1024 + 4, 99 * 1024})
    EXPECT_EQ(run({"poke", 1, bytes}, 1, bytes - 4), "") << stream.fault;
  EXPECT_EQ(stream.launches, 3U);
  EXPECT_THAT(run({"poke", 1, 101380}, 1, 0),
              HasSubstr("cannot give 101380 bytes of shared memory to poke"));
}

TEST_F(CudaModuleTest, CutsAHugeGridIntoPiecesWithoutAllocating) {
  static std::vector<std::pair<int64_t, int64_t>> pieces;
  pieces.clear();
  pieces.reserve(4);
  table.launchKernel = [](Function, unsigned blocks, unsigned, unsigned,
                          unsigned, unsigned, unsigned, unsigned, Stream,
                          void **parameters, void **) {
    pieces.emplace_back(*static_cast<int64_t *>(parameters[1]), blocks);
    return Status::Success;
  };
  constexpr int64_t kMost = INT32_MAX;
  EXPECT_EQ(run({"poke", 1, 4}, 3 * kMost + 5, 0), "");
  EXPECT_EQ(allocations, 0U);
  using testing::Pair;
  EXPECT_THAT(pieces,
              testing::ElementsAre(Pair(0, kMost), Pair(kMost, kMost),
                                   Pair(2 * kMost, kMost), Pair(3 * kMost, 5)));
}

TEST_F(CudaModuleTest, AnyNumberOfTensorMapsIsEncodedAligned) {
  static constexpr size_t kMaps = 40;
  static uint64_t encoded;
  encoded = 0;
  table.encodeTensorMap = [](TensorMap *map, auto...) {
    EXPECT_EQ(reinterpret_cast<uintptr_t>(map) % 64, 0U);
    map->opaque.back() = encoded++;
    return Status::Success;
  };
  table.launchKernel = [](Function, unsigned, unsigned, unsigned, unsigned,
                          unsigned, unsigned, unsigned, Stream,
                          void **parameters, void **) {
    for (size_t index = 0; index < kMaps; ++index)
      EXPECT_EQ(static_cast<uint64_t *>(parameters[2 + 2 * index])[15], index);
    return Status::Success;
  };
  KernelInfo kernel{"poke", 1, 4};
  kernel.tensorMaps.assign(kMaps, {0, {{{false, 16}, {false, 1}, 16}}});
  EXPECT_EQ(run(kernel, 1, 0), "");
  EXPECT_EQ(encoded, kMaps);
}

TEST_F(CudaModuleTest, CountsTheTensorMapsThatAKernelDoesWithout) {
  table.encodeTensorMap = [](TensorMap *, TensorMapType, uint32_t, void *,
                             const uint64_t *sizes, auto...) {
    return sizes[0] == 16 ? Status::Success : Status::InvalidValue;
  };
  table.launchKernel = [](Function, unsigned, unsigned, unsigned, unsigned,
                          unsigned, unsigned, unsigned, Stream,
                          void **parameters, void **) {
    for (size_t index = 0; index < 6; ++index)
      EXPECT_EQ(*static_cast<int64_t *>(parameters[3 + 2 * index]), index == 0);
    return Status::Success;
  };
  KernelInfo kernel{"poke", 1, 4};
  for (int64_t size : {16, 8, 8, 32, 32, 32})
    kernel.tensorMaps.push_back({0, {{{false, size}, {false, 1}, 16}}});
  EXPECT_EQ(run(kernel, 1, 0), "");
  EXPECT_EQ(maps.encoded, 1U);
  EXPECT_EQ(maps.unsuited, 2U);
  EXPECT_EQ(maps.refused, 3U);
}

TEST_F(CudaModuleTest, ErrorsSayWhatFailed) {
  EXPECT_THAT(run({"peek", 1, 4}, 1, 0),
              HasSubstr("cannot find the kernel peek"));
  EXPECT_THAT(run({"poke", 1, 4}, 1, 4), HasSubstr("cannot launch poke"));
  std::string broken = kPtx;
  broken.replace(broken.find("ret;"), 3, "halt");
  EXPECT_THAT(
      run({"poke", 1, 4}, 1, 0, broken),
      testing::AllOf(HasSubstr("CUDA_ERROR_INVALID_PTX"), HasSubstr("halt")));
}

TEST_F(CudaModuleTest, ARefusedTensorMapSaysWhy) {
  emu::Device hopper = llvm::cantFail(emu::Device::get("sm_90a"));
  TensorMap map, data;
  uint64_t size = 32;
  uint32_t step = 1;
  auto encode = [&](uint32_t box) {
    return llvm::toString(table.check(
        table.encodeTensorMap(
            &map, TensorMapType::F32, 1, &data, &size, nullptr, &box, &step,
            TensorMapInterleave::None, TensorMapSwizzle::Bytes64,
            TensorMapPromotion::Bytes128, TensorMapFill::Zero),
        "encode"));
  };
  EXPECT_THAT(encode(16), HasSubstr("CUDA_ERROR_INVALID_CONTEXT"));
  ContextScope scope(table, asContext(hopper));
  EXPECT_EQ(encode(16), "");
  EXPECT_THAT(encode(32), HasSubstr("128 bytes wide but its swizzle spans 64 "
                                    "(CUDA_ERROR_INVALID_VALUE)"));
}
