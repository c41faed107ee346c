//===- SynchronizationTest.cpp - Races, waits, barriers and divergence ----===//

#include "Harness.h"

namespace gdn::emu::test {
namespace {

using enum FaultKind;

/// Two warps. Each thread's word is initialised, %r8 points at the word of the
/// next lane, and %r9 at that of the same lane in the other warp. %p7 holds in
/// warp 0 and %p6 in even lanes.
class Synchronization : public Harness {
protected:
  Synchronization() { config.block = {64}; }

  const std::string start = R"(
    st.shared.u32 [%mine], 0;  bar.sync 0;
    xor.b32 %r8, %mine, 4;  xor.b32 %r9, %mine, 128;
    setp.lt.u32 %p7, %t, 32;  and.b32 %r7, %t, 1;  setp.eq.u32 %p6, %r7, 0;
  )";
  const std::string write = "st.shared.u32 [%mine], %t;";
  const std::string readLane = "ld.shared.u32 %r0, [%r8];";
  const std::string readWarp = "ld.shared.u32 %r0, [%r9];";
  const std::string blockSync = "bar.sync 0;", warpSync = "bar.warp.sync -1;";
  const std::string copy = "cp.async.ca.shared.global [%mine], [%myIn], 4;";
  const std::string commit = "cp.async.commit_group;";
  const std::string wait = "cp.async.wait_group 0;";
};

TEST_F(Synchronization, WarpsNeedABlockBarrier) {
  std::string overwrite = "st.shared.u32 [%r9], %t;";
  for (const auto &[first, second] :
       {std::pair(write, readWarp), std::pair(readWarp, write),
        std::pair(write, overwrite)}) {
    SCOPED_TRACE(first + second);
    EXPECT_TRUE(alwaysFaults(start + first + second, SharedRace));
    EXPECT_TRUE(alwaysFaults(start + first + warpSync + second, SharedRace));
    EXPECT_TRUE(alwaysSucceeds(start + first + blockSync + second));
  }
}

TEST_F(Synchronization, LanesNeedAWarpBarrier) {
  EXPECT_TRUE(alwaysFaults(start + write + readLane, SharedRace,
                           "from the write by lane 1 of warp"));
  EXPECT_TRUE(alwaysFaults(start + readLane + write, SharedRace,
                           "from the read by lane 1 of warp"));
  EXPECT_TRUE(alwaysSucceeds(start + write + warpSync + readLane));
  EXPECT_TRUE(alwaysSucceeds(start + readLane + warpSync + write));
  // A shuffle converges the lanes but orders no memory.
  EXPECT_TRUE(alwaysFaults(
      start + write + "shfl.sync.bfly.b32 %r1, %t, 1, 31, -1;" + readLane,
      SharedRace));
}

TEST_F(Synchronization, AWarpBarrierOrdersOnlyItsMembers) {
  std::string inPairs = "and.b32 %r1, %t, 30; shl.b32 %r1, 3, %r1;"
                        "bar.warp.sync %r1;";
  std::string byParity = "selp.b32 %r1, 0x55555555, 0xaaaaaaaa, %p6;"
                         "bar.warp.sync %r1;";
  std::string readThird = "xor.b32 %r1, %mine, 12; ld.shared.u32 %r0, [%r1];";
  EXPECT_TRUE(alwaysSucceeds(start + write + inPairs + readLane));
  EXPECT_TRUE(alwaysFaults(start + write + byParity + readLane, SharedRace));
  EXPECT_TRUE(alwaysSucceeds(start + write + inPairs + byParity + readThird));
}

TEST_F(Synchronization, AWriterWaitsForReadersOfEveryWarp) {
  config.block = {128};
  EXPECT_TRUE(alwaysFaults(start + "ld.shared.u32 %r0, [smem];" + warpSync +
                               "setp.eq.u32 %p0, %t, 0;"
                               "@%p0 st.shared.u32 [smem], 1;",
                           SharedRace));
}

TEST_F(Synchronization, TheBackEdgeOfALoopNeedsABarrierToo) {
  auto loop = [&](const std::string &last) {
    return start + "mov.u32 %r1, 1; again: st.shared.u32 [%mine], %r1;" +
           blockSync + readWarp + last +
           "add.u32 %r1, %r1, 1; setp.lt.u32 %p0, %r1, 4; @%p0 bra again;";
  };
  EXPECT_TRUE(alwaysFaults(loop(""), SharedRace));
  EXPECT_TRUE(alwaysSucceeds(loop(blockSync)));
}

TEST_F(Synchronization, RacesAreFoundByTheByte) {
  EXPECT_TRUE(alwaysSucceeds("st.shared.u8 [%t], %t;" + blockSync +
                             "ld.shared.v2.u64 {%d0, %d1}, [smem];"));
  EXPECT_TRUE(alwaysFaults(start + "@%p7 ld.shared.v2.u64 {%d0, %d1}, [smem];"
                                   "@!%p7 st.shared.u8 [smem+13], 1;",
                           SharedRace));
  EXPECT_TRUE(alwaysFaults(start + "@%p7 st.shared.v2.u64 [smem], {1, 2};"
                                   "@!%p7 ld.shared.u8 %h0, [smem+13];",
                           SharedRace));
}

TEST_F(Synchronization, ThreadsMayStoreTheSameValue) {
  std::string same = "st.shared.u32 [smem], 7;";
  EXPECT_TRUE(alwaysSucceeds(same + "ld.shared.u32 %r0, [smem];"));
  EXPECT_TRUE(alwaysFaults("st.shared.u32 [smem], %t;", SharedRace));
  EXPECT_TRUE(alwaysFaults(
      start + same + warpSync + "@%p7 st.shared.u32 [smem], 8;", SharedRace));
  config.block = {32};
  EXPECT_TRUE(alwaysFaults(
      start + "@%p6 " + same + "ld.shared.u32 %r0, [smem];", SharedRace));
}

TEST_F(Synchronization, AtomicsRaceOnlyWithPlainAccesses) {
  std::string add = "red.shared.add.u32 [smem], 1;";
  std::string report = "ld.shared.u32 %r0, [smem]; st.global.u32 [%out], %r0;";
  EXPECT_TRUE(alwaysSucceeds(start + add + blockSync + report));
  EXPECT_EQ(out[0], 64U);
  EXPECT_TRUE(alwaysFaults(start + add + warpSync + report, SharedRace));
}

TEST_F(Synchronization, MatrixAccessesBelongToTheWholeWarp) {
  target = "sm_90a";
  config.block = {32};
  std::string rows = "shl.b32 %r1, %t, 4;";
  std::string load = "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [%r1];";
  std::string store = "stmatrix.sync.aligned.m8n8.x1.shared.b16 [%r1], {%t};";
  EXPECT_TRUE(alwaysFaults(rows + write + load, SharedRace));
  EXPECT_TRUE(alwaysSucceeds(rows + write + warpSync + load));
  EXPECT_TRUE(alwaysFaults(start + rows + store + readLane, SharedRace));
  EXPECT_TRUE(alwaysSucceeds(start + rows + store + warpSync + readLane));
}

TEST_F(Synchronization, ACopyMustBeWaitedFor) {
  std::string read = "ld.shared.u32 %r0, [%mine]; st.global.u32 [%myOut], %r0;";
  EXPECT_TRUE(alwaysFaults(copy + commit + read, MissingWait));
  EXPECT_TRUE(alwaysFaults(copy + commit + write, MissingWait));
  EXPECT_TRUE(alwaysFaults(copy + commit + blockSync + read, MissingWait));
  EXPECT_TRUE(alwaysFaults(copy + wait + read, MissingWait));
  EXPECT_TRUE(alwaysFaults(copy + commit + "cp.async.wait_group 1;" + read,
                           MissingWait));
  EXPECT_TRUE(
      alwaysSucceeds(copy + commit + commit + "cp.async.wait_group 1;" + read));
  EXPECT_TRUE(alwaysSucceeds(copy + "cp.async.wait_all;" + read));
  EXPECT_EQ(out[63], 63U);
}

TEST_F(Synchronization, AWaitCoversOnlyTheThreadsOwnCopies) {
  std::string issue = start + copy + commit;
  EXPECT_TRUE(alwaysFaults(issue + wait + readLane, SharedRace));
  EXPECT_TRUE(alwaysFaults(issue + blockSync + wait + readLane, SharedRace));
  EXPECT_TRUE(
      alwaysFaults(issue + "@%p6 " + wait + blockSync + readLane, MissingWait));
  EXPECT_TRUE(alwaysSucceeds(issue + wait + blockSync + readWarp));
  // A copy may start to write as soon as it is issued.
  EXPECT_TRUE(alwaysFaults(start + readLane + copy, SharedRace));
}

TEST_F(Synchronization, ASourceSizeOfZeroReadsNothing) {
  std::string finish = "cp.async.wait_all; ld.shared.u32 %r0, [%mine];"
                       "st.global.u32 [%myOut], %r0;";
  std::string wild =
      start + write + "cp.async.ca.shared.global [%mine], [1], 4,";
  EXPECT_TRUE(alwaysSucceeds(wild + "0;" + finish));
  EXPECT_EQ(out[5], 0U);
  EXPECT_TRUE(alwaysFaults(wild + "8;", OutOfBounds, "source size of 8"));
  EXPECT_TRUE(alwaysSucceeds(
      start + "cp.async.ca.shared.global [%mine], [%myIn], 4, %p6;" + finish));
  EXPECT_EQ(out[4], 0U);
  EXPECT_EQ(out[5], 5U);
}

TEST_F(Synchronization, NamedBarriersOrderAProducerBeforeAConsumer) {
  std::string handOver = "@%p7 bar.arrive 1, 64; @!%p7 bar.sync 1, 64;";
  EXPECT_TRUE(
      alwaysSucceeds(start + "@%p7 " + write + handOver + "@!%p7 " + readWarp));
  EXPECT_TRUE(alwaysFaults(
      start + "@!%p7 " + write + handOver + "@%p7 " + readWarp, SharedRace));
}

TEST_F(Synchronization, Deadlock) {
  EXPECT_TRUE(alwaysFaults(start + "@%p7 bar.sync 1; @!%p7 bar.sync 2;",
                           Deadlock, "barrier 2, which has 1 of 2 warps"));
  EXPECT_TRUE(alwaysFaults("bar.sync 0, 96;", Deadlock));
  config.maxWarpInstructions = 10000;
  EXPECT_TRUE(alwaysFaults("spin: bra spin;", Deadlock, "endless loop"));
}

TEST_F(Synchronization, BadBarrierOperands) {
  EXPECT_TRUE(alwaysFaults("bar.sync 16;", InvalidPtx, "only 16"));
  EXPECT_TRUE(alwaysFaults("bar.sync 0, 40;", InvalidPtx, "multiple of 32"));
  EXPECT_TRUE(
      alwaysFaults(start + "selp.u32 %r0, 64, 96, %p7; bar.sync 1, %r0;",
                   InvalidPtx, "different thread count"));
}

TEST_F(Synchronization, ASpinningWarpLetsTheOtherRun) {
  EXPECT_TRUE(alwaysSucceeds(start + R"(
    @!%p7 st.volatile.shared.u32 [smem], 1;
    spin: ld.volatile.shared.u32 %r0, [smem];
    setp.eq.u32 %p0, %r0, 0;  @%p0 bra spin;)"));
}

TEST_F(Synchronization, ThreadsThatHaveExitedAreNotWaitedFor) {
  EXPECT_TRUE(
      alwaysSucceeds(start + write + "@%p7 ret;" + blockSync + readWarp));
  EXPECT_TRUE(alwaysSucceeds(start + write + "@%p6 exit;" + warpSync +
                             readLane + blockSync));
}

TEST_F(Synchronization, LanesReconvergeAtAWarpWideInstruction) {
  // The even lanes come back from code that lies after the shuffle.
  EXPECT_TRUE(alwaysSucceeds(start + R"(
    mov.u32 %r1, %t;  @%p6 bra cold;
    join: shfl.sync.bfly.b32 %r0, %r1, 1, 31, -1;
    st.global.u32 [%myOut], %r0;  ret;
    cold: add.u32 %r1, %r1, 100;  bra join;)"));
  EXPECT_EQ(out[2], 3U);
  EXPECT_EQ(out[3], 102U);
}

TEST_F(Synchronization, UnalignedBarriersMeetAcrossBranches) {
  auto inBothArms = [&](const std::string &barrier) {
    return start + write + "@%p6 bra other;" + barrier +
           "bra end; other:" + barrier + "end:" + readLane;
  };
  EXPECT_TRUE(alwaysSucceeds(inBothArms(warpSync)));
  EXPECT_TRUE(alwaysSucceeds(inBothArms("barrier.sync 0;")));
  EXPECT_TRUE(alwaysFaults(inBothArms(blockSync), Divergence, "has diverged"));
  // Each arm has the mask in a register that the other arm never sets.
  EXPECT_TRUE(alwaysSucceeds(start + write + R"(
    mov.u32 %r1, 0;  mov.u32 %r2, 0;  @%p6 bra other;
    mov.u32 %r1, -1;  bar.warp.sync %r1;  bra end;
    other: mov.u32 %r2, -1;  bar.warp.sync %r2;
    end:)" + readLane));
}

TEST_F(Synchronization, WarpWideInstructionsNeedTheirLanes) {
  std::string mma = "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
                    "{%r0, %r1, %r2, %r3}, {%t, %t}, {%t}, {%t, %t, %t, %t};";
  EXPECT_TRUE(alwaysSucceeds(start + mma));
  EXPECT_TRUE(alwaysFaults(start + "@%p6 " + mma, Divergence, "only 16 of"));
  EXPECT_TRUE(alwaysFaults(start + "@%p6 shfl.sync.up.b32 %r0, %t, 1, 0, -1;" +
                               blockSync,
                           Divergence));
  EXPECT_TRUE(alwaysFaults("vote.sync.any.pred %p0, %p1, 0xffff;", Divergence,
                           "not in its own member mask"));
}

TEST_F(Synchronization, MoveMatrixTransposesATile) {
  // Element (row, column) starts as 8 * row + column.
  EXPECT_TRUE(alwaysSucceeds(R"(
    mad.lo.u32 %r0, %laneid, 0x20002, 0x10000;
    movmatrix.sync.aligned.m8n8.trans.b16 %r0, %r0;
    st.global.u32 [%myOut], %r0;)"));
  // Lane 6 holds columns 4 and 5 of row 1.
  EXPECT_EQ(out[6], (8U * 4 + 1) | (8U * 5 + 1) << 16);
}

TEST_F(Synchronization, HintsAndFencesChangeNothing) {
  target = "sm_90a";
  EXPECT_TRUE(alwaysSucceeds(R"(
    griddepcontrol.wait;  prefetch.global.L2 [0];  nanosleep.u32 100;
    createpolicy.fractional.L2::evict_first.b64 %d0, 1.0;
    cp.async.ca.shared.global.L2::cache_hint.L2::128B [%mine], [%myIn], 4, %d0;
    cp.async.wait_all;  ld.shared.u32 %r0, [%mine];
    fence.acq_rel.gpu;  membar.gl;
    st.global.L2::cache_hint.u32 [%myOut], %r0, %d0;)"));
  EXPECT_EQ(out[9], 9U);
}

TEST_F(Synchronization, VotesAndElections) {
  target = "sm_90a";
  config.block = {40};
  EXPECT_TRUE(alwaysSucceeds(R"(
    setp.ne.u32 %p0, %t, 3;
    vote.sync.all.pred %p1, %p0, -1;  vote.sync.any.pred %p2, !%p0, -1;
    bar.red.and.pred %p3, 0, %p0;  elect.sync _|%p4, -1;
    activemask.b32 %r0;  and.b32 %r0, %r0, 0xff0;
    @%p1 or.b32 %r0, %r0, 1;  @%p2 or.b32 %r0, %r0, 2;
    @%p3 or.b32 %r0, %r0, 4;  @%p4 or.b32 %r0, %r0, 8;
    st.global.u32 [%myOut], %r0;)"));
  EXPECT_EQ(out[1], 0xff2U);
  EXPECT_EQ(out[32], 0x0f9U);
}

} // namespace
} // namespace gdn::emu::test
