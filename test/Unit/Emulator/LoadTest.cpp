//===- LoadTest.cpp - What PTX is accepted --------------------------------===//

#include "Harness.h"

#include <random>

namespace gdn::emu::test {
namespace {

using enum FaultKind;
using Load = Harness;

TEST_F(Load, WhatIsNotImplementedIsNamedEvenIfUnreachable) {
  target = "sm_90a";
  for (std::string opcode :
       {"wgmma.mma_async.sync.aligned.m64n8k32.s32.s8.s8",
        "mbarrier.arrive_drop.shared.b64", "fence.proxy.alias",
        "cp.reduce.async.bulk",
        "mma.sync.aligned.m16n8k16.col.row.f32.f16.f16.f32",
        "mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16", "frobnicate"})
    EXPECT_TRUE(faults(run("ret;" + opcode + ";"), Unsupported,
                       "does not implement '" + opcode + "'"));
  for (const char *code :
       {"prmt.b32.f4e %r0, 1, 2, 3;", "add.fancy.s32 %r0, 1, 2;",
        "add.s32 %r0, 1, 2, 3;", "ld.shared::cluster.u32 %r0, [%d0];",
        "call vprintf;", ".reg .b128 wide;"})
    EXPECT_TRUE(faults(run(code), Unsupported)) << code;
}

TEST_F(Load, MalformedPtx) {
  for (auto [code, message] :
       std::initializer_list<std::pair<const char *, const char *>>{
           {"add.s32 %r0, %r16, 1;", "'%r16' is neither declared"},
           {"add.s32 %r0, 1;", "needs more than 2 operands"},
           {"add.s64 %d0, %r0, 1;", "a register of 64 bits"},
           {"@%r0 ret;", "needs a predicate"},
           {"mov.u32 %tid.x, 1;", "cannot write to '%tid.x'"},
           {"mov.f32 %r0, 0f123;", "expected an operand"},
           {"bra nowhere;", "no label 'nowhere'"},
           {"a: a:", "defined twice"},
           {".reg .b32 %t;", "declared twice"},
           {"ld.global.v2.u32 {%r0}, [%in];", "needs 2 elements"},
           {"ld.global.u32 %r0, [smem];", "another state space"},
           {"cp.async.cg.shared.global [smem], [%in], 8;", "cannot copy 8"},
           {".shared .b8 big[49152];", "the limit is 49152"},
           {"add.s32 %r0 1, 2;", "expected ';' but found '1'"}}) {
    Outcome outcome = run(code);
    EXPECT_TRUE(faults(outcome, InvalidPtx, message));
    EXPECT_EQ(outcome.line, 13U) << code;
  }
  EXPECT_TRUE(faults(runModule(""), InvalidPtx, "expected '.version'"));
  EXPECT_TRUE(faults(run(std::string(100000, '{')), InvalidPtx, "too deeply"));
}

TEST_F(Load, TheTargetMustFitTheDevice) {
  auto load = [&](const char *ptxTarget, const char *device) {
    target = ptxTarget;
    std::string ptx = wrap("");
    target = device;
    return runModule(ptx);
  };
  EXPECT_TRUE(succeeds(load("sm_80", "sm_120")));
  EXPECT_TRUE(succeeds(load("sm_100a", "sm_100")));
  EXPECT_TRUE(faults(load("sm_89", "sm_86"), InvalidPtx,
                     "PTX for sm_89 cannot run on sm_86"));
  EXPECT_TRUE(faults(load("sm_90a", "sm_100"), InvalidPtx));
  EXPECT_TRUE(faults(load("sm_100f", "sm_120"), InvalidPtx));

  target = "sm_89";
  EXPECT_TRUE(
      faults(run("stmatrix.sync.aligned.m8n8.x1.shared.b16 [smem], {%r0};"),
             InvalidPtx, "needs sm_90"));
  EXPECT_TRUE(faults(toOutcome(Device::get("sm_75").takeError()), Unsupported,
                     "it has sm_80, sm_86"));
}

TEST_F(Load, ScopesHideRegistersAndLabels) {
  ASSERT_TRUE(succeeds(run(R"(
    mov.u32 %r1, 1;
    { .reg.b32 %r1; mov.u32 %r1, 10; bra skip; trap; skip: mov.u32 %r2, %r1; }
    { bra skip; trap; /* a comment
      over two lines */ skip: add.u32 %r1, %r1, %r2; }
    st.global.u32 [ %out + 0 ], { %r1 };)")));
  EXPECT_EQ(out[0], 11U);
}

TEST_F(Load, SpaceMayComeBeforeAModifierButNotWithinIt) {
  ASSERT_TRUE(succeeds(run(R"(
    mov .u32 %r0, %tid .x;  add/* here too */.u32%r0, %r0, 7;
    bra .uni next;  trap;  next: st.shared.u32 [%mine], %r0;
    ld .shared::cta // and here
      .u32 %r1, [%mine];
    st .global.u32 [%myOut], %r1;)")));
  EXPECT_EQ(out[5], 12U);
  for (const char *code : {"mov. u32 %r0, 1;", "mov.u32 %r0, %tid. x;",
                           "ld.shared ::cta.u32 %r0, [smem];"})
    EXPECT_FALSE(succeeds(run(code))) << code;
}

static const char *const callee = R"(
  .func (.param .b32 result) twice(.param .b32 x) {
    .reg .b32 %r<2>;
    ld.param.b32 %r0, [x];  add.u32 %r1, %r0, %r0;
    st.param.b32 [result], %r1;  ret;
  })";

static const char *const caller = R"(
  .param .b32 argument;  .param .b32 answer;
  st.param.b32 [argument], %t;  st.param.b32 [answer], 99;
  setp.ne.u32 %p0, %t, 2;
  @%p0 call (answer), twice, (argument);
  ld.param.b32 %r0, [answer];
  table: .branchtargets even, odd;
  and.b32 %r1, %t, 1;  brx.idx %r1, table;
  odd: add.u32 %r0, %r0, 1000;
  even: st.global.u32 [%myOut], %r0;)";

TEST_F(Load, CallsAndIndexedBranches) {
  preamble = callee;
  ASSERT_TRUE(succeeds(run(caller)));
  EXPECT_EQ(out[2], 99U);
  EXPECT_EQ(out[3], 1006U);
  EXPECT_EQ(out[4], 8U);

  preamble = ".func forever() { call forever; }";
  EXPECT_TRUE(faults(run("call forever;"), Unsupported, "recursion"));
}

TEST_F(Load, DamagedPtxIsRefusedOrRunsWithinItsBuffers) {
  preamble = callee;
  config.maxWarpInstructions = 1000;
  std::string ptx = wrap(std::string(caller) + R"(
    cp.async.ca.shared.global [%mine], [%myIn], 4, 4;  cp.async.wait_all;
    bar.sync 0;  cvt.rn.bf16x2.f32 %r2, 1.0, 0f40000000;
    mov.b64 %d0, {%r2, %r2};  atom.global.add.u32 %r3, [%out], 1;
    ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%r0, %r1}, [smem];
    mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32
      {%r4, %r5, %r6, %r7}, {%r0, %r1}, {%r2}, {%r3, %r3, %r3, %r3};
    shfl.sync.up.b32 %r0|%p1, %r4, 1, 0, -1;)");
  ASSERT_TRUE(succeeds(runModule(ptx)));
  for (size_t size = 0; size < ptx.rfind('}'); ++size)
    ASSERT_FALSE(succeeds(runModule(ptx.substr(0, size)))) << size;

  std::array<uint32_t, 256> original = in;
  std::mt19937 random(1);
  for (int trial = 0; trial < 5000; ++trial) {
    std::string damaged = ptx;
    damaged.replace(random() % ptx.size(), random() % 6, ptx,
                    random() % ptx.size(), random() % 6);
    runModule(damaged);
    ASSERT_EQ(in, original);
  }
}

} // namespace
} // namespace gdn::emu::test
