//===- WarpgroupTest.cpp - The rules of wgmma and setmaxnreg --------------===//

#include "Harness.h"

#include <bit>

namespace gdn::emu::test {
namespace {

using enum FaultKind;

/// One warpgroup. `tile` is full of f16 ones, and so is %r4-7; %d0 describes
/// `tile` without a swizzle. %r0-3 hold f32 ones.
class Warpgroup : public Harness {
protected:
  Warpgroup() {
    target = "sm_90a";
    preamble = ".shared .align 1024 .b8 tile[2048];";
    config.block = {128};
  }

  static std::string product(
      const std::string &operands = "{%r4, %r5, %r6, %r7}, %d0, 1, 1, 1, 0") {
    return "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r0, %r1, %r2, "
           "%r3}, " +
           operands + ";\n";
  }
  static std::string wait(int allowed = 0) {
    return "wgmma.wait_group.sync.aligned " + std::to_string(allowed) + ";\n";
  }

  float getResult(const std::string &products) {
    EXPECT_TRUE(
        alwaysSucceeds(start + fence + products + commit + wait() + use));
    return std::bit_cast<float>(out[127]);
  }

  /// Runs three warpgroups, of which the first runs `first` and the others
  /// `rest`.
  Outcome runRoles(const std::string &bounds, const std::string &first,
                   const std::string &rest) {
    config.block = {384};
    std::string ptx = wrap("setp.lt.u32 %p0, %t, 128; @%p0 setmaxnreg." +
                           first + "; @!%p0 setmaxnreg." + rest + ";");
    return runModule(ptx.insert(ptx.find(") {") + 1, bounds));
  }

  const std::string fill = "st.shared.v4.u32 [%r8], {%r9, %r9, %r9, %r9};\n";
  const std::string start = R"(
    mov.u32 %r8, tile; cvt.u64.u32 %d0, %r8; shr.u64 %d0, %d0, 4;
    or.b64 %d0, %d0, 0x1000080000;
    mad.lo.u32 %r8, %t, 16, %r8; mov.u32 %r9, 0x3c003c00;
    mov.b32 %r4, %r9; mov.b32 %r5, %r9; mov.b32 %r6, %r9; mov.b32 %r7, %r9;
    mov.f32 %r0, 1.0; mov.f32 %r1, 1.0; mov.f32 %r2, 1.0; mov.f32 %r3, 1.0;
    )" + fill + "fence.proxy.async.shared::cta; bar.sync 0;\n";
  const std::string fence = "wgmma.fence.sync.aligned;\n";
  const std::string commit = "wgmma.commit_group.sync.aligned;\n";
  const std::string use = "st.global.u32 [%myOut], %r3;\n";
  const std::string issue = start + fence + product() + commit;
};

TEST_F(Warpgroup, ScalesAndAccumulates) {
  EXPECT_EQ(getResult(product()), 17);
  EXPECT_EQ(getResult(product() + product()), 33);
  EXPECT_EQ(getResult(product("%d0, %d0, 0, 1, 1, 0, 0")), 16);
  EXPECT_EQ(getResult(product("%d0, %d0, 1, -1, 1, 0, 0")), -15);
  EXPECT_EQ(getResult(product("%d0, %d0, 1, 1, -1, 1, 1")), -15);
  EXPECT_EQ(getResult(product("%d0, %d0, 1, -1, -1, 0, 0")), 17);
}

TEST_F(Warpgroup, OperandsWithoutASwizzle) {
  // One element of A is 2, at row 2 and column 5 of the core matrix that is one
  // leading and three stride offsets from the start. B is all ones.
  std::string mark = "mov.b16 %h0, 0x4000; st.shared.b16 [tile+938], %h0;"
                     "fence.proxy.async; bar.sync 0;";
  for (auto [transposes, row] :
       {std::pair{"0", 3U * 8 + 2}, {"1", 3U * 8 + 5}}) {
    ASSERT_TRUE(alwaysSucceeds(
        start + mark + fence +
        product("%d0, %d0, 0, 1, 1, " + std::string(transposes) + ", 0") +
        commit + wait() + use));
    // %r3 holds row 8 + lane / 4 of the warp's 16.
    for (unsigned t = 0; t < 128; ++t)
      EXPECT_EQ(std::bit_cast<float>(out[t]),
                t / 32 * 16 + 8 + t % 32 / 4 == row ? 17 : 16);
  }
}

TEST_F(Warpgroup, RegistersAreOutOfReachUntilTheWait) {
  for (auto [code, message] :
       std::initializer_list<std::pair<std::string, const char *>>{
           {use, "reads a register of the accumulator"},
           {wait(1) + use, "reads a register of the accumulator"},
           {product() + wait() + use, "reads a register of the accumulator"},
           {"mov.b32 %r10, %r0; st.global.u32 [%myOut], %r10;",
            "reads a register of the accumulator"},
           {"ld.global.u32 %r1, [%myIn];",
            "writes a register of the accumulator"},
           {"mov.b32 %r5, 0;", "writes a register of A"},
           {"add.u32 %r10, %r5, 1;", "reads a register of A"},
           {fence + product("{%r0, %r1, %r2, %r3}, %d0, 1, 1, 1, 0"),
            "another role or shape"}})
    EXPECT_TRUE(alwaysFaults(issue + code, MissingWait, message)) << code;
  EXPECT_TRUE(alwaysSucceeds(issue + commit + wait(1) + use));
}

TEST_F(Warpgroup, AccessesToRegistersNeedAFence) {
  std::string scale = "add.f32 %r0, %r0, %r0;";
  EXPECT_TRUE(alwaysSucceeds(issue + wait() + scale + fence + product()));
  EXPECT_TRUE(alwaysSucceeds(start + scale + fence +
                             "mov.b32 %r1, %r0; mov.b32 %r2, 0;" + product()));
  EXPECT_TRUE(
      alwaysFaults(start + product(), MissingFence, "before any wgmma.fence"));
  EXPECT_TRUE(alwaysFaults(issue + wait() + scale + product(), MissingFence,
                           "its accumulator"));
  EXPECT_TRUE(alwaysFaults(issue + wait() + use + product(), MissingFence,
                           "its accumulator"));
  EXPECT_TRUE(alwaysFaults(
      start + fence + "not.b32 %r10, %r9; mov.b32 %r4, %r10;" + product(),
      MissingFence, "a register of A"));
}

TEST_F(Warpgroup, OperandsAreHeldUntilEveryWarpHasWaited) {
  EXPECT_TRUE(alwaysSucceeds(issue + wait() + "bar.sync 0;" + fill));
  EXPECT_TRUE(alwaysFaults(issue + "bar.sync 0;" + wait() + fill, MissingWait,
                           "asynchronous read from there"));
  EXPECT_TRUE(alwaysFaults(issue + wait() + "bar.sync 0;" + fill +
                               "bar.sync 0;" + product(),
                           MissingFence, "fence.proxy.async"));
}

TEST_F(Warpgroup, BadDescriptors) {
  for (auto [change, kind, message] :
       std::initializer_list<std::tuple<const char *, FaultKind, const char *>>{
           {"add.u64 %d0, %d0, 0x4000000000000008;", Misaligned,
            "a swizzle of 128 bytes"},
           {"add.u64 %d0, %d0, 0xc000000000000001;", Misaligned,
            "a swizzle of 32 bytes"},
           {"add.u64 %d0, %d0, 0x4000;", InvalidDescriptor,
            "between its fields"},
           {"add.u64 %d0, %d0, 0x4002000000000000;", Unsupported,
            "base offset"},
           {"add.u64 %d0, %d0, 0x1000;", OutOfBounds, "the block has"},
           {"mad.wide.u32 %d0, %warpid, 1, %d0;", Divergence,
            "with other operands"},
           {"mad.wide.u32 %d0, %laneid, 1, %d0;", Divergence, "than lane 0"}})
    EXPECT_TRUE(alwaysFaults(start + change + fence + product(), kind, message))
        << change;
}

TEST_F(Warpgroup, AllFourWarpsTakePart) {
  std::string most = "setp.lt.u32 %p0, %t, 96;";
  EXPECT_TRUE(alwaysFaults(most + "@%p0 " + fence, Divergence,
                           "only 3 of the 4 warps"));
  EXPECT_TRUE(alwaysFaults(most + "@%p0 " + fence + commit, Divergence,
                           "another one in its place"));
  EXPECT_TRUE(alwaysFaults("setp.eq.u32 %p0, %t, 5; @%p0 ret;" + fence,
                           Divergence, "31 of the 32 lanes"));
  config.block = {96};
  EXPECT_TRUE(alwaysFaults(fence, Divergence, "fewer than 128 threads"));
}

TEST_F(Warpgroup, MalformedInstructions) {
  EXPECT_TRUE(faults(run(product("%d0, %d0, 1, 2, 1, 0, 0")), InvalidPtx,
                     "needs 1 or -1"));
  EXPECT_TRUE(faults(run("setmaxnreg.inc.sync.aligned.u32 100;"), InvalidPtx,
                     "a multiple of 8"));
  target = "sm_120";
  EXPECT_TRUE(faults(run(fence), InvalidPtx, "needs the target sm_90a"));
}

TEST_F(Warpgroup, RegistersComeFromTheBlocksPool) {
  std::string down = "dec.sync.aligned.u32 ", up = "inc.sync.aligned.u32 ";
  // 384 threads start with 168 registers each.
  for (config.scheduleSeed = 0; config.scheduleSeed < 4;
       ++config.scheduleSeed) {
    EXPECT_TRUE(succeeds(runRoles(".maxntid 384", down + "24", up + "240")));
    EXPECT_TRUE(faults(runRoles(".maxntid 384", down + "32", up + "240"),
                       Deadlock, "240 registers a thread, but it has 168"));
  }
  EXPECT_TRUE(
      faults(runRoles(".maxntid 384 .minnctapersm 2", down + "24", up + "112"),
             Deadlock, "started with 80"));
  EXPECT_TRUE(succeeds(runRoles(".maxnreg 128", down + "64", up + "160")));
  EXPECT_TRUE(faults(runRoles(".maxnreg 128", down + "136", up + "160"),
                     InvalidPtx, "from 128 to 136"));
  EXPECT_TRUE(faults(runRoles("", down + "24", up + "240"), InvalidPtx,
                     "needs .maxnreg"));
}

} // namespace
} // namespace gdn::emu::test
