//===- LaunchTest.cpp - Limits, schedules and counters --------------------===//

#include "Harness.h"

#include <set>
#include <thread>

namespace gdn::emu::test {
namespace {

using enum FaultKind;
using Launch = Harness;

TEST_F(Launch, GridAndBlockLimits) {
  for (LaunchConfig bad :
       std::initializer_list<LaunchConfig>{{.grid = {0}},
                                           {.grid = {0x80000000}},
                                           {.grid = {1, 65536}},
                                           {.grid = {1, 1, 65536}},
                                           {.block = {0}},
                                           {.block = {1025}},
                                           {.block = {1, 1, 65}},
                                           {.block = {33, 32}}}) {
    config = bad;
    EXPECT_TRUE(
        faults(run(""), InvalidLaunch, "cannot launch 'test' on sm_80"));
  }
  config = {.grid = {70000}};
  EXPECT_TRUE(succeeds(run("")));
  config = {.block = {1024}};
  EXPECT_TRUE(succeeds(run("bar.sync 0;")));
}

TEST_F(Launch, TheKernelsOwnBounds) {
  auto runWith = [&](const std::string &directive) {
    std::string ptx = wrap("");
    return runModule(ptx.insert(ptx.find('{'), directive));
  };
  config.block = {64};
  EXPECT_TRUE(succeeds(runWith(".maxntid 64, 1, 1 .minnctapersm 2")));
  EXPECT_TRUE(faults(runWith(".maxntid 32"), InvalidLaunch, "the limit is 32"));
  EXPECT_TRUE(faults(runWith(".reqntid 32, 2"), InvalidLaunch, "requires"));
}

TEST_F(Launch, SharedMemoryAbove48KiBNeedsTheOptIn) {
  constexpr uint32_t staticBytes = 1024;
  config.dynamicSharedBytes = 48 * 1024 - staticBytes;
  EXPECT_TRUE(succeeds(run("")));
  ++config.dynamicSharedBytes;
  EXPECT_TRUE(faults(run(""), InvalidLaunch, "opt in"));

  for (auto [name, limit] :
       {std::pair("sm_80", 166912U), std::pair("sm_86", 101376U),
        std::pair("sm_89", 101376U), std::pair("sm_90a", 232448U),
        std::pair("sm_100", 232448U), std::pair("sm_120", 101376U)}) {
    target = name;
    config.dynamicSharedBytes = limit - staticBytes;
    config.maxDynamicSharedBytes = config.dynamicSharedBytes;
    EXPECT_TRUE(succeeds(run("")));
    ++config.maxDynamicSharedBytes;
    EXPECT_TRUE(faults(run(""), InvalidLaunch, std::to_string(limit)));
  }
}

TEST_F(Launch, ParametersOfMixedSizes) {
  auto module = llvm::cantFail(Module::load(llvm::cantFail(Device::get(target)),
                                            R"(
    .version 8.0 .target sm_80 .address_size 64
    .entry sum(.param .u8 a, .param .align 8 .b8 b[16], .param .u64 .ptr p) {
      .reg .b64 %d<3>;
      ld.param.u8 %d0, [a];  ld.param.u64 %d1, [b+8];  ld.param.u64 %d2, [p];
      add.u64 %d0, %d0, %d1;  st.global.u32 [%d2], %d0;
    })"));
  EXPECT_EQ(llvm::cantFail(module->getKernel("sum")).paramBytes,
            std::vector<uint32_t>({1, 16, 8}));
  EXPECT_TRUE(faults(toOutcome(module->getKernel("product").takeError()),
                     InvalidLaunch, "no kernel 'product'; it has 'sum'"));

  uint8_t a = 200;
  uint64_t b[] = {1, 30};
  void *p = out.data();
  void *params[] = {&a, b, &p};
  llvm::cantFail(module->launch("sum", {}, params, memory));
  EXPECT_EQ(out[0], 230U);
  EXPECT_TRUE(
      faults(toOutcome(module->launch("sum", {}, nullptr, memory).takeError()),
             InvalidLaunch, "parameter 0 is missing"));
}

TEST_F(Launch, EveryThreadOfAThreeDimensionalLaunchRunsOnce) {
  config = {.grid = {2, 3, 2}, .block = {2, 5, 2}};
  std::string body = "mov.u32 %r0, 0;";
  for (std::string index :
       {"ctaid.z", "ctaid.y", "ctaid.x", "tid.z", "tid.y", "tid.x"})
    body += "mad.lo.u32 %r0, %r0, %n" + index + ", %" + index + ";";
  body += "mad.wide.u32 %d0, %r0, 4, %out; red.global.add.u32 [%d0], 1;";
  memory.markInitialized(out.data(), sizeof(out));
  for (config.scheduleSeed = 0; config.scheduleSeed < 20; ++config.scheduleSeed)
    ASSERT_TRUE(succeeds(run(body)));
  EXPECT_EQ(std::count(out.begin(), out.begin() + 240, 20), 240);
}

TEST_F(Launch, TheSeedShufflesBlocksAndWarps) {
  // Each warp draws a ticket.
  auto getOrder = [&](uint64_t seed) {
    config.scheduleSeed = seed;
    resetMemory();
    memory.markInitialized(out.data(), 4);
    EXPECT_TRUE(succeeds(run(R"(
      setp.ne.u32 %p0, %laneid, 0;  @%p0 ret;
      atom.global.add.u32 %r0, [%out], 1;
      add.u32 %r1, %b, %warpid;  mad.wide.u32 %d0, %r1, 4, %out;
      st.global.u32 [%d0+4], %r0;)")));
    return std::vector(&out[1], &out[6]);
  };
  for (LaunchConfig shape : {LaunchConfig{.grid = {5}, .block = {32}},
                             LaunchConfig{.block = {160}}}) {
    config = shape;
    EXPECT_EQ(getOrder(0), std::vector<uint32_t>({0, 1, 2, 3, 4}));
    EXPECT_EQ(getOrder(7), getOrder(7));
    std::set<std::vector<uint32_t>> orders;
    for (uint64_t seed = 1; seed <= 20; ++seed)
      orders.insert(getOrder(seed));
    EXPECT_GE(orders.size(), 8U);
  }
}

TEST_F(Launch, ThreadsMayShareAModule) {
  auto module = llvm::cantFail(
      Module::load(llvm::cantFail(Device::get(target)),
                   wrap("st.shared.u32 [%mine], %b; ld.shared.u32 %r0, [%mine];"
                        "red.global.add.u32 [%myOut], %r0;")));
  std::array<std::array<uint32_t, 32>, 4> sums = {};
  std::vector<std::jthread> threads;
  for (auto &sum : sums)
    threads.emplace_back([&] {
      GlobalMemory own;
      own.addBuffer("sum", sum.data(), sizeof(sum), BufferKind::ReadWrite);
      void *address = sum.data();
      void *params[] = {&address, &address};
      llvm::cantFail(
          module->launch("test", {.grid = {2001}, .block = {32}}, params, own));
    });
  threads.clear();
  for (const auto &sum : sums)
    EXPECT_EQ(sum[31], 2001U * 1000);
}

TEST_F(Launch, CountsGlobalTrafficFlopsAndBarriers) {
  config.block = {64};
  Outcome outcome = run(R"(
    ld.global.v2.u64 {%d0, %d1}, [%in];  ld.global.u16 %h0, [%myIn];
    st.global.u32 [%myOut], 0;  bar.sync 0;  bar.warp.sync -1;  bar.sync 0;
    mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32
      {%r0, %r1, %r2, %r3}, {%t, %t, %t, %t}, {%t, %t}, {%t, %t, %t, %t};)");
  ASSERT_TRUE(succeeds(outcome));
  Counters twice = outcome.counters;
  twice += outcome.counters;
  using Widths = std::array<uint64_t, 6>;
  EXPECT_EQ(twice.globalBytesRead, 2U * 64 * 18);
  EXPECT_EQ(twice.globalBytesWritten, 2U * 64 * 4);
  EXPECT_EQ(twice.globalReadsByWidth, Widths({0, 128, 0, 0, 128, 0}));
  EXPECT_EQ(twice.globalWritesByWidth, Widths({0, 0, 128, 0, 0, 0}));
  EXPECT_EQ(twice.tensorCoreFlops, 2U * 2 * (2 * 16 * 8 * 8));
  EXPECT_EQ(twice.barriers, 2U * 2);
}

TEST_F(Launch, CountsBankConflicts) {
  target = "sm_90a";
  config.dynamicSharedBytes = 8192;
  auto count = [&](int stride, const std::string &access) {
    Outcome outcome =
        run("mul.lo.u32 %r0, %t, " + std::to_string(stride) + ";" + access);
    EXPECT_TRUE(succeeds(outcome));
    return outcome.counters.bankConflicts;
  };
  std::string word = "st.shared.u32 [%r0], 0;";
  EXPECT_EQ(count(0, word), 0U);
  EXPECT_EQ(count(4, word), 0U);
  EXPECT_EQ(count(8, word), 1U);
  EXPECT_EQ(count(128, word), 31U);
  EXPECT_EQ(count(132, word), 0U);
  EXPECT_EQ(count(2, "st.shared.u16 [%r0], 0;"), 0U);
  EXPECT_EQ(count(16, "st.shared.v2.u64 [%r0], {0, 0};"), 0U);
  std::string tiles =
      "stmatrix.sync.aligned.m8n8.x2.shared.b16 [%r0], {%t, %t};";
  EXPECT_EQ(count(128, tiles), 2U * 7);
  EXPECT_EQ(count(144, tiles), 0U);

  Counters both =
      run("mul.lo.u32 %r0, %t, 8;" + word + word + "ld.shared.u32 %r1, [%r0];")
          .counters;
  EXPECT_EQ(both.bankConflicts, 3U);
  EXPECT_EQ(both.loadBankConflicts, 1U);
}

TEST_F(Launch, ATrapNamesItsThread) {
  EXPECT_TRUE(faults(run("setp.eq.u32 %p0, %t, 9; @%p0 trap;"), Trap,
                     "thread (9, 0, 0) traps"));
}

} // namespace
} // namespace gdn::emu::test
