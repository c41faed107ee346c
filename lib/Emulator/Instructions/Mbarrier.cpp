//===- Mbarrier.cpp - mbarrier and cp.async.mbarrier.arrive ---------------===//

#include "Instructions/Opcodes.h"
#include "Instructions/Qualifiers.h"
#include "Machine/Block.h"

#include "llvm/ADT/STLExtras.h"

namespace gdn::emu {

using types::b32;
using types::b64;

/// Calls `body` for each barrier that `lanes` name in the step's first slot,
/// with the lanes that name it.
static Error
forEachBarrier(Warp &warp, const Step &step, LaneMask lanes,
               llvm::function_ref<Error(Mbarrier &, LaneMask)> body) {
  const Lanes &addresses = warp[step.slots[0]];
  while (lanes != 0) {
    unsigned first = getFirstLane(lanes);
    LaneMask group = 0;
    for (unsigned lane : EachLane(lanes))
      group |= addresses[lane] == addresses[first] ? getLaneBit(lane) : 0;
    Expected<Mbarrier &> barrier =
        warp.block.mbarriers.find(warp, first, addresses[first]);
    if (Error error = barrier ? body(*barrier, group) : barrier.takeError())
      return warp.blame(first, std::move(error));
    lanes &= ~group;
  }
  return Error::success();
}

static int64_t addUp(const Lanes &values, LaneMask lanes) {
  int64_t sum = 0;
  for (unsigned lane : EachLane(lanes))
    sum += values[lane];
  return sum;
}

/// Slots: the address and the count.
static Error runInit(Warp &warp, const Step &step, LaneMask lanes) {
  for (unsigned lane : EachLane(lanes))
    if (Error error = warp.block.mbarriers.initialize(
            warp, lane, warp[step.slots[0]][lane], warp[step.slots[1]][lane]))
      return warp.blame(lane, std::move(error));
  return Error::success();
}

static Error runInvalidate(Warp &warp, const Step &step, LaneMask lanes) {
  return forEachBarrier(warp, step, lanes,
                        [&](Mbarrier &barrier, LaneMask group) {
                          return warp.block.mbarriers.invalidate(
                              warp, getFirstLane(group), barrier);
                        });
}

/// Slots: the address and the bytes.
static Error runExpect(Warp &warp, const Step &step, LaneMask lanes) {
  return forEachBarrier(
      warp, step, lanes, [&](Mbarrier &barrier, LaneMask group) {
        warp.clock.signal(group, barrier.gathered);
        return warp.block.mbarriers.update(warp, getFirstLane(group), barrier,
                                           addUp(warp[step.slots[1]], group),
                                           0);
      });
}

/// Slots: the address, the bytes to expect, the count, and the resulting state,
/// which is the number of the phase.
static Error runArrive(Warp &warp, const Step &step, LaneMask lanes) {
  return forEachBarrier(
      warp, step, lanes, [&](Mbarrier &barrier, LaneMask group) {
        int64_t bytes = addUp(warp[step.slots[1]], group);
        int64_t count = addUp(warp[step.slots[2]], group);
        for (unsigned lane : EachLane(group))
          setLane<uint64_t>(&warp[step.slots[3]], lane, barrier.phase);
        warp.clock.release(group, barrier.gathered);
        return warp.block.mbarriers.update(warp, getFirstLane(group), barrier,
                                           bytes, count);
      });
}

/// Slots: the address, the phase or its parity, and the result.
static Error runWait(Warp &warp, const Step &step, LaneMask lanes) {
  return forEachBarrier(
      warp, step, lanes, [&](Mbarrier &barrier, LaneMask group) -> Error {
        LaneMask passing = 0;
        for (unsigned lane : EachLane(group)) {
          bool hasEnded = (warp[step.slots[1]][lane] ^ barrier.phase) & 1;
          warp[step.slots[2]][lane] = toPredicate(hasEnded);
          passing |= hasEnded ? getLaneBit(lane) : 0;
        }
        if (passing != group)
          warp.sleep(group & ~passing, barrier.address);
        if (passing == 0)
          return Error::success();
        return warp.block.mbarriers.observe(warp, passing, barrier);
      });
}

/// Makes the end of the barrier's phase end the pending `cp.async` copies of
/// `lanes`. Their other writes stay unreleased.
static void handOverCopies(Warp &warp, LaneMask lanes, Mbarrier &barrier) {
  AsyncCopies &copies = warp.copies;
  std::erase_if(copies.pending, [&](const AsyncCopies::Copy &copy) {
    if (!(lanes & getLaneBit(copy.lane)))
      return false;
    // An event for each group keeps a later wait_group exact.
    WorkQueue &queue = copies.queues[copy.lane];
    auto newest = llvm::reverse(copies.handovers);
    auto last = llvm::find_if(newest, [&](AsyncCopies::Handover handover) {
      return handover.lane == copy.lane;
    });
    Event event = queue.getOpenGroup(warp.block);
    ++queue.numCommitted;
    if (last != newest.end() && last->group == copy.group)
      last->event = event;
    else
      copies.handovers.push_back({event, copy.group, copy.lane});
    warp.block.shared.completeAsyncWrite(
        copy.address, copy.bytes, {warp.clock, copy.lane, copy.line, event});
    return true;
  });
  for (unsigned lane : EachLane(lanes))
    if (std::optional<Event> event = copies.queues[lane].getAwaitedGroup(0))
      barrier.gathered.add(*event);
}

/// Slots: the address, and whether the arrival is one that the barrier counts.
static Error runCopyArrival(Warp &warp, const Step &step, LaneMask lanes) {
  return forEachBarrier(
      warp, step, lanes, [&](Mbarrier &barrier, LaneMask group) {
        handOverCopies(warp, group, barrier);
        warp.clock.signal(group, barrier.gathered);
        return warp.block.mbarriers.update(warp, getFirstLane(group), barrier,
                                           0,
                                           addUp(warp[step.slots[1]], group));
      });
}

static Slot useBarrier(Decoder &d, unsigned index) {
  d.require(d.takeType() == b64);
  d.takeOneOf({"cta", "cluster"});
  return useSharedAddress(d, index, takeSharedSpace(d));
}

void decodeCopyArrival(Decoder &d) {
  d.require(d.take("arrive"));
  d.addStep(runCopyArrival, {useBarrier(d, 0), d.getConstant(d.take("noinc"))});
}

static void decodeArrive(Decoder &d) {
  d.take("release");
  bool expectsBytes = d.take("expect_tx"), hasCount = d.getNumOperands() > 2;
  if (expectsBytes || hasCount)
    d.requireArchitecture(90);
  d.addStep(runArrive,
            {useBarrier(d, 1), expectsBytes ? d.use(2, b32) : d.getConstant(0),
             hasCount && !expectsBytes ? d.use(2, b32) : d.getConstant(1),
             d.getResult(d.getOperand(0), b64)});
}

static void decodeWait(Decoder &d) {
  d.take("acquire");
  if (d.expectOneOf({"test_wait", "try_wait"}) == 1) {
    d.requireArchitecture(90);
    if (d.getNumOperands() > 3)
      d.use(3, b32); // The time limit is a hint.
  }
  d.addStep(runWait, {useBarrier(d, 1), d.use(2, d.take("parity") ? b32 : b64),
                      d.getResult(d.getOperand(0), types::pred)});
}

static void decodeMbarrier(Decoder &d) {
  d.requireArchitecture(80);
  if (d.take("init")) {
    d.addStep(runInit, {useBarrier(d, 0), d.use(1, b32)});
  } else if (d.take("inval")) {
    d.addStep(runInvalidate, useBarrier(d, 0));
  } else if (d.take("arrive")) {
    decodeArrive(d);
  } else if (d.take("expect_tx")) {
    d.requireArchitecture(90);
    d.take("relaxed");
    d.addStep(runExpect, {useBarrier(d, 0), d.use(1, b32)});
  } else {
    decodeWait(d);
  }
}

llvm::ArrayRef<Opcode> getMbarrierOpcodes() {
  static constexpr Opcode opcodes[] = {{"mbarrier", decodeMbarrier}};
  return opcodes;
}

} // namespace gdn::emu
