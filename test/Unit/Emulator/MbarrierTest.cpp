//===- MbarrierTest.cpp - mbarriers and named barriers --------------------===//

#include "Harness.h"

namespace gdn::emu::test {
namespace {

using enum FaultKind;

/// Two warps. %p0 holds in thread 0, %p1 in warp 0 and %p2 in each lane 0.
/// %r0 is the address of the other warp's word in `smem`.
class Mbarrier : public Harness {
protected:
  Mbarrier() {
    target = "sm_90a";
    preamble = ".shared .align 8 .b64 full; .shared .align 8 .b64 empty;";
    config.block = {64};
  }

  static std::string start(int full, int empty = 1) {
    return "setp.eq.u32 %p0, %t, 0; setp.lt.u32 %p1, %t, 32;"
           "setp.eq.u32 %p2, %laneid, 0; xor.b32 %r0, %mine, 128;"
           "@%p0 mbarrier.init.shared.b64 [full], " +
           std::to_string(full) + "; @%p0 mbarrier.init.shared.b64 [empty], " +
           std::to_string(empty) + "; bar.sync 0;\n";
  }

  static std::string arrive(const std::string &name) {
    return " mbarrier.arrive.shared.b64 _, [" + name + "];\n";
  }

  /// Warp 0 runs `first` and warp 1 `second`.
  static std::string split(const std::string &first,
                           const std::string &second) {
    return "@!%p1 bra second;" + first + "ret; second:" + second;
  }

  const std::string store = "st.shared.u32 [%mine], %t;\n";
  const std::string load =
      "ld.shared.u32 %r1, [%r0]; st.global.u32 [%myOut], %r1;\n";
};

TEST_F(Mbarrier, OrdersWhatArrivingThreadsDid) {
  EXPECT_TRUE(alwaysSucceeds(start(64) + store + arrive("full") +
                             spin("full", "0") + load));
  EXPECT_EQ(out[1], 33U);
  EXPECT_EQ(out[63], 31U);
}

TEST_F(Mbarrier, OneLaneStandsForItsWarpOnlyAfterAWarpBarrier) {
  std::string rest = "@%p2" + arrive("full") + spin("full", "0") + load;
  EXPECT_TRUE(alwaysSucceeds(start(2) + store + "bar.warp.sync -1;" + rest));
  EXPECT_TRUE(
      alwaysFaults(start(2) + store + rest, SharedRace, "write by lane 1"));
}

TEST_F(Mbarrier, OneLaneWaitsForItsWarpOnlyBeforeAWarpBarrier) {
  std::string wait = start(64) + store + "bar.sync 0;" + store +
                     arrive("full") + "@!%p2 bra passed;" + spin("full", "0") +
                     "passed:";
  EXPECT_TRUE(alwaysSucceeds(wait + "bar.warp.sync -1;" + load));
  EXPECT_TRUE(alwaysFaults(wait + load, SharedRace));
}

TEST_F(Mbarrier, DoesNotOrderWhatFollowsTheArrival) {
  EXPECT_TRUE(alwaysFaults(start(64) + store + arrive("full") + store +
                               spin("full", "0") + load,
                           SharedRace));
}

TEST_F(Mbarrier, ALaneCanWaitForOthersOfItsWarp) {
  EXPECT_TRUE(alwaysSucceeds(start(62) + "@!%p2 bra others;" +
                             spin("full", "0") +
                             "ret; others:" + arrive("full")));
}

TEST_F(Mbarrier, WaitsByStateAndThroughAGenericAddress) {
  EXPECT_TRUE(alwaysSucceeds(start(64) + store + R"(
    cvta.shared.u64 %d1, full;
    mbarrier.arrive.b64 %d0, [%d1];
    again: mbarrier.test_wait.b64 %p3, [%d1], %d0;
    @!%p3 bra again;)" + load));
  EXPECT_EQ(out[0], 32U);
}

TEST_F(Mbarrier, AFailedWaitIsNoDeadlock) {
  EXPECT_TRUE(alwaysSucceeds(start(1) + R"(
    mbarrier.test_wait.parity.shared.b64 %p3, [full], 0;
    mbarrier.try_wait.parity.shared.b64 %p4, [full], 1, 1000;
    selp.u32 %r1, 1, 0, %p3; @%p4 add.u32 %r1, %r1, 2;
    st.global.u32 [%myOut], %r1;)"));
  EXPECT_EQ(out[0], 2U);
}

TEST_F(Mbarrier, AChannelNeedsBothDirections) {
  auto channel = [&](const std::string &waitUntilEmpty) {
    std::string first = "mov.u32 %r2, 0; mov.u32 %r4, 0;";
    auto loop = [](const std::string &body) {
      return "{ next: and.b32 %r3, %r2, 1; xor.b32 %r5, %r3, 1;" + body +
             "add.u32 %r2, %r2, 1; setp.lt.u32 %p3, %r2, 5; @%p3 bra next; }";
    };
    return start(32, 32) + first +
           split(loop(waitUntilEmpty + "st.shared.u32 [%mine], %r2;" +
                      arrive("full")),
                 loop(spin("full", "%r3") +
                      "ld.shared.u32 %r1, [%r0]; add.u32 %r4, %r4, %r1;" +
                      arrive("empty")) +
                     "st.global.u32 [%myOut], %r4;");
  };
  EXPECT_TRUE(alwaysSucceeds(channel(spin("empty", "%r5"))));
  EXPECT_EQ(out[32], 0U + 1 + 2 + 3 + 4);
  EXPECT_EQ(run(channel(spin("empty", "%r5"))).counters.mbarrierPhases, 10U);
  EXPECT_TRUE(faults(run(channel("")), BarrierMisuse, "a phase overrun"));
}

TEST_F(Mbarrier, PhaseOverruns) {
  EXPECT_TRUE(
      alwaysFaults(start(1) + "@%p0" + arrive("full") + "@%p0" + arrive("full"),
                   BarrierMisuse, "no wait for phase 0 is ordered before it"));
  EXPECT_TRUE(alwaysFaults(start(2) + arrive("full"), BarrierMisuse,
                           "makes 32 arrivals"));

  // A wait that fails lets the other warp run first.
  std::string yield = "mbarrier.test_wait.parity.shared.b64 %p3, [empty], 0;";
  std::string round = arrive("full") + spin("full", "0");
  // Warp 1 has seen phase 0 end, but nothing tells warp 0 so.
  EXPECT_TRUE(faults(
      run(start(32) + split(round + yield + arrive("full"), spin("full", "0"))),
      BarrierMisuse, "before warp 1 has passed its wait"));
  // Warp 1 would also have passed before phase 0 ended.
  EXPECT_TRUE(faults(
      run(start(32) + split(round + arrive("full"), yield + spin("full", "1"))),
      BarrierMisuse, "waits for phase 1"));
}

TEST_F(Mbarrier, ADeadlockSaysWhatIsLacking) {
  EXPECT_TRUE(alwaysFaults(start(65) + arrive("full") + spin("full", "0"),
                           Deadlock,
                           "whose phase 0 lacks 1 of 65 arrivals and 0 bytes"));
}

TEST_F(Mbarrier, LifeCycle) {
  std::string invalidate = "@%p0 mbarrier.inval.shared.b64 [full];";
  std::string again = "@%p0 mbarrier.init.shared.b64 [full], 64; bar.sync 0;";
  std::string round = arrive("full") + spin("full", "0");
  EXPECT_TRUE(alwaysSucceeds(start(64) + round + "bar.sync 0;" + invalidate +
                             again + round));
  EXPECT_TRUE(alwaysFaults(arrive("full"), Uninitialized, "no mbarrier.init"));
  EXPECT_TRUE(alwaysFaults(start(1) + again, BarrierMisuse,
                           "without an mbarrier.inval"));
  EXPECT_TRUE(alwaysFaults(start(0), BarrierMisuse, "a count of 0"));
  EXPECT_TRUE(alwaysFaults(start(1) + "ld.shared.u32 %r1, [full+4];",
                           BarrierMisuse, "holds the mbarrier"));
  EXPECT_TRUE(
      alwaysFaults("mbarrier.init.shared.b64 [smem+4], 1;", Misaligned));
  EXPECT_TRUE(alwaysFaults(
      start(1) + "@%p0 mbarrier.expect_tx.shared.b64 [full], 1048576;",
      BarrierMisuse, "the limit"));
  EXPECT_TRUE(
      faults(run("setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 "
                 "[full], 64; bar.warp.sync -1;" +
                 arrive("full")),
             SharedRace));
}

TEST_F(Mbarrier, TracksCopiesButNotTheStoresBesideThem) {
  std::string copy = "cp.async.ca.shared.global [%mine], [%myIn], 4;";
  std::string track = "cp.async.mbarrier.arrive.noinc.shared.b64 [full];";
  EXPECT_TRUE(
      alwaysSucceeds(start(64) + copy + track + spin("full", "0") + load));
  EXPECT_EQ(out[2], 34U);
  EXPECT_TRUE(alwaysSucceeds(start(64) + copy +
                             "cp.async.mbarrier.arrive.shared.b64 [full];" +
                             arrive("full") + spin("full", "0") + load));
  EXPECT_TRUE(alwaysSucceeds(start(64) + copy + track +
                             "cp.async.wait_all; bar.sync 0;" + load));
  EXPECT_TRUE(alwaysFaults(start(64) + copy + track + "bar.sync 0;" + load,
                           MissingWait));
  EXPECT_TRUE(alwaysFaults(start(64) + store + track + spin("full", "0") + load,
                           SharedRace));
}

TEST_F(Mbarrier, AWriterMustFollowEveryReader) {
  // Four warps read a word, and all but one tell warp 0 so.
  config.block = {160};
  for (int silent = 1; silent < 5; ++silent)
    EXPECT_TRUE(alwaysFaults(
        "st.shared.u32 [smem], 1;" + start(96) +
            split(spin("full", "0") + "st.shared.u32 [smem], 2;",
                  "ld.shared.u32 %r1, [smem]; setp.ne.u32 %p3, %warpid, " +
                      std::to_string(silent) + "; @%p3" + arrive("full")),
        SharedRace));
}

TEST_F(Mbarrier, NamedBarriersHandOverOneWay) {
  EXPECT_TRUE(alwaysSucceeds(
      start(1) + split(store + "bar.arrive 1, 64;", "bar.sync 1, 64;" + load)));
  EXPECT_EQ(out[33], 1U);
  EXPECT_TRUE(alwaysFaults(
      store + start(1) +
          split("bar.arrive 1, 64;" + load, store + "bar.sync 1, 64;"),
      SharedRace));
  EXPECT_TRUE(
      alwaysFaults(start(1) + split("bar.arrive 1, 64; bar.arrive 1, 64;", ""),
                   BarrierMisuse, "still pending"));
}

} // namespace
} // namespace gdn::emu::test
