//===- Control.cpp - Branches, calls and barriers -------------------------===//

#include "Decode/Decoder.h"
#include "Instructions/Opcodes.h"
#include "Machine/Block.h"

namespace gdn::emu {

using ptx::Operand;
using types::b32;
using types::pred;

static void branchTo(Instruction &instruction, LabelId label) {
  instruction.flow = Flow::Branch;
  instruction.target = label;
}

static void decodeBra(Decoder &d) {
  d.take("uni");
  branchTo(d.builder.getInstruction(),
           d.builder.lookUpLabel(d.getOperand(0).name));
}

static Error runTrap(Warp &warp, const Step &, LaneMask lanes) {
  return warp.blame(getFirstLane(lanes), makeFault(FaultKind::Trap, "traps"));
}

/// An indexed branch becomes a chain of comparisons and branches.
static void decodeBrx(Decoder &d) {
  d.take("uni");
  d.require(d.take("idx") && !d.builder.getInstruction().isGuarded);
  Slot index = d.use(0, b32);
  std::vector<LabelId> targets = d.builder.lookUpTable(d.getOperand(1).name);
  for (size_t i = 0; i < targets.size(); ++i) {
    Slot matches = d.apply([](uint32_t a, uint32_t b) { return a == b; }, index,
                           d.getConstant(i));
    Instruction &branch = d.builder.addInstruction();
    branch.isGuarded = true;
    branch.guard = matches;
    branchTo(branch, targets[i]);
    d.builder.addInstruction();
  }
  d.addStep(runTrap, {});
}

static void decodeCall(Decoder &d) {
  d.take("uni");
  unsigned next = 0;
  auto takeList = [&]() -> llvm::ArrayRef<Operand> {
    if (next < d.getNumOperands() && d.getOperand(next).kind == Operand::List)
      return d.getOperand(next++).elements;
    return {};
  };
  llvm::ArrayRef<Operand> results = takeList();
  StringRef callee = d.getOperand(next++).name;
  d.builder.inlineCall(callee, results, takeList());
}

static void decodeRet(Decoder &d) {
  d.take("uni");
  branchTo(d.builder.getInstruction(), d.builder.getReturnLabel());
}

static void decodeExit(Decoder &d) {
  d.builder.getInstruction().flow = Flow::Exit;
}

static void decodeTrap(Decoder &d) { d.addStep(runTrap, {}); }

/// A sleep may be as short as zero.
static void decodeNanosleep(Decoder &d) { d.use(0, d.takeType()); }

/// Launches never overlap, so the one before has always finished.
static void decodeGridDependency(Decoder &d) {
  d.requireArchitecture(90);
  d.expectOneOf({"wait", "launch_dependents"});
}

static Error runWarpBarrier(Warp &warp, const Step &, LaneMask lanes) {
  // Several groups may arrive together, each with its own mask.
  while (lanes != 0) {
    unsigned lane = getFirstLane(lanes);
    LaneMask members = warp.getMembers(lane);
    LaneMask group = (members | getLaneBit(lane)) & lanes;
    if (group == warp.getLiveLanes() && members == allLanes)
      warp.clock.syncWholeWarp();
    else
      warp.clock.syncLanes(group | (members & ~warp.getLiveLanes()));
    lanes &= ~group;
  }
  return Error::success();
}

/// Slots: the barrier, a predicate to count and, if given, the thread count.
template <bool Waits>
static Error runBarrier(Warp &warp, const Step &step, LaneMask lanes) {
  unsigned lane = getFirstLane(lanes);
  Arrival arrival = {.barrier = warp[step.slots[0]][lane],
                     .waits = Waits,
                     .votes = toMask(warp[step.slots[1]]) & lanes};
  if (step.slots.size() == 3)
    arrival.numThreads = warp[step.slots[2]][lane];
  return warp.block.arrive(warp, arrival);
}

namespace {
enum class Reduction : uint8_t { Count, All, Any };
} // namespace

/// Slots: the result and the reduction.
static Error runBarrierResult(Warp &warp, const Step &step, LaneMask lanes) {
  auto reduction = Reduction(warp[step.slots[1]][0]);
  Lanes result;
  result.fill(reduction == Reduction::Count ? warp.barrierVotesFor
              : reduction == Reduction::All
                  ? toPredicate(warp.barrierVotesAgainst == 0)
                  : toPredicate(warp.barrierVotesFor != 0));
  warp.write(step.slots[0], result, lanes);
  return Error::success();
}

static void decodeBarrierReduction(Decoder &d) {
  unsigned reduction = d.expectOneOf({"popc", "and", "or"});
  Type type = d.takeType();
  d.require(!d.builder.getInstruction().isGuarded);
  bool hasCount = d.getNumOperands() == 4;
  llvm::SmallVector<Slot> slots = {d.use(1, b32),
                                   d.use(hasCount ? 3 : 2, pred)};
  if (hasCount)
    slots.push_back(d.use(2, b32));
  d.waitForLanes(d.getConstant(allLanes));
  d.addStep(runBarrier<true>, slots);
  // A warp blocks between instructions, so the result needs one of its own.
  d.builder.addInstruction();
  d.define(0, type, d.compute(runBarrierResult, 1, d.getConstant(reduction)));
}

static void decodeBarrier(Decoder &d) {
  if (d.takeSequence({"warp", "sync"})) {
    d.waitForLanes(d.use(0, b32), Flow::Rendezvous);
    d.addStep(runWarpBarrier, {});
    return;
  }
  d.take("cta");
  bool isAligned = d.take("aligned") || d.getOpcode() == "bar";
  if (d.take("red"))
    return decodeBarrierReduction(d);

  bool waits = d.expectOneOf({"arrive", "sync"});
  llvm::SmallVector<Slot> slots = {d.use(0, b32), d.getConstant(0)};
  if (!waits || d.getNumOperands() > 1)
    slots.push_back(d.use(1, b32));
  d.waitForLanes(d.getConstant(allLanes),
                 isAligned ? Flow::Converge : Flow::Rendezvous);
  d.addStep(waits ? runBarrier<true> : runBarrier<false>, slots);
}

llvm::ArrayRef<Opcode> getControlOpcodes() {
  static constexpr Opcode opcodes[] = {{"bar", decodeBarrier},
                                       {"barrier", decodeBarrier},
                                       {"bra", decodeBra},
                                       {"brx", decodeBrx},
                                       {"call", decodeCall},
                                       {"exit", decodeExit},
                                       {"griddepcontrol", decodeGridDependency},
                                       {"nanosleep", decodeNanosleep},
                                       {"ret", decodeRet},
                                       {"trap", decodeTrap}};
  return opcodes;
}

} // namespace gdn::emu
