//===- Warp.cpp - 32 threads that run together ----------------------------===//

#include "Machine/Warp.h"

#include "Machine/Block.h"

#include "llvm/ADT/STLExtras.h"

namespace gdn::emu {

Event WorkQueue::getOpenGroup(Block &block) {
  if (!stream)
    stream = block.makeStream();
  return {*stream, numCommitted};
}

Warp::Warp(Block &block, unsigned index)
    : block(block), clock(index),
      localMemory(size_t(block.kernel.info.localBytes) * warpSize),
      kernel(block.kernel) {
  Lanes poison;
  poison.fill(poisonWord);
  registers.assign(kernel.numSlots, poison);
  for (auto [slot, value] : kernel.constants) {
    registers[slot].fill(uint32_t(value));
    registers[slot + 1].fill(uint32_t(value >> 32));
  }
}

void Warp::reset() {
  unsigned index = getIndex();
  live = allLanes >>
         (warpSize - std::min(warpSize, block.numThreads - index * warpSize));
  runnable = {{0, live}};
  clock = WarpClock(index);
  copies.pending.clear();
  copies.handovers.clear();
  copies.queues = {};
  copies.committedGroups = {};
  bulkStores = {};
  products = {};
  productRegisters.reset(kernel);
  numExecuted = 0;
  // All ones is a NaN in every float type.
  std::ranges::fill(localMemory, std::byte(0xff));
  for (unsigned lane : EachLane(live)) {
    ThreadPosition position = block.getThreadPosition(index, lane);
    for (auto [slot, getValue] : kernel.specialRegisters)
      registers[slot][lane] = getValue(position);
  }
}

void Warp::blend(Slot slot, const Lanes &value, LaneMask lanes) {
  Lanes merged = registers[slot];
  for (unsigned lane = 0; lane < warpSize; ++lane) {
    uint32_t taken = toPredicate(lanes & laneBits[lane]);
    merged[lane] = (value[lane] & taken) | (merged[lane] & ~taken);
  }
  registers[slot] = merged;
}

Error Warp::blame(unsigned lane, Error fault) const {
  Dim3 thread = block.getThreadPosition(getIndex(), lane).thread;
  return addContext(std::move(fault), "thread " + toString(thread) + " ");
}

Error Warp::checkWhole(LaneMask lanes, StringRef what) const {
  if (lanes == allLanes)
    return Error::success();
  return blame(
      getFirstLane(lanes),
      makeFault(FaultKind::Divergence, "runs " + what + " with only " +
                                           Twine(std::popcount(lanes)) +
                                           " of the 32 lanes of its warp"));
}

void Warp::sleep(LaneMask lanes, uint32_t barrier) {
  for (Path &path : runnable)
    path.lanes &= ~lanes;
  llvm::erase_if(runnable, [](Path path) { return path.lanes == 0; });
  sleepers.push_back({instruction, lanes, barrier});
}

void Warp::wake(std::optional<uint32_t> barrier) {
  llvm::erase_if(sleepers, [&](Sleeper sleeper) {
    if (barrier && sleeper.barrier != barrier)
      return false;
    auto pc = uint32_t(sleeper.wait - kernel.instructions.data());
    addPath(runnable, {pc + 1, sleeper.lanes});
    return true;
  });
}

Error Warp::checkRegisterUses(LaneMask lanes) {
  if (Error error = productRegisters.checkUses(kernel, *instruction))
    return blame(getFirstLane(lanes), std::move(error));
  return Error::success();
}

[[gnu::always_inline]] inline Error Warp::execute(uint32_t pc, LaneMask lanes) {
  instruction = &kernel.instructions[pc];
  if (instruction->firstUse != instruction->endUse)
    if (Error error = checkRegisterUses(lanes))
      return error;
  for (uint32_t i = instruction->firstStep; i != instruction->endStep; ++i)
    if (Error error = kernel.steps[i].run(*this, kernel.steps[i], lanes))
      return error;
  return Error::success();
}

void Warp::addPath(llvm::SmallVectorImpl<Path> &paths, Path path) {
  if (path.lanes == 0)
    return;
  auto *next =
      std::ranges::find_if(paths, [&](Path old) { return old.pc <= path.pc; });
  if (next != paths.end() && next->pc == path.pc)
    next->lanes |= path.lanes;
  else
    paths.insert(next, path);
}

const Warp::Path *Warp::findParkedPath(unsigned lane) const {
  for (const Path &path : parked)
    if (path.lanes & getLaneBit(lane))
      return &path;
  return nullptr;
}

LaneMask Warp::getMembers(unsigned lane) const {
  // In a rendezvous the lane may stand at another instruction.
  const Path *path = findParkedPath(lane);
  const Instruction &own = path ? kernel.instructions[path->pc] : *instruction;
  return registers[own.members][lane];
}

bool Warp::canMeet(uint32_t pc, uint32_t otherPc) const {
  const Instruction &a = kernel.instructions[pc];
  const Instruction &b = kernel.instructions[otherPc];
  return pc == otherPc ||
         (a.flow == Flow::Rendezvous && b.flow == Flow::Rendezvous &&
          kernel.steps[a.firstStep].run == kernel.steps[b.firstStep].run);
}

/// The lanes that a parked path needs. Lanes that have exited are excused.
LaneMask Warp::getAwaitedLanes(Path path) const {
  const Lanes &members = registers[kernel.instructions[path.pc].members];
  LaneMask awaited = path.lanes;
  for (unsigned lane : EachLane(path.lanes))
    awaited |= members[lane];
  return awaited & live;
}

Error Warp::resumeParkedPaths() {
  for (size_t i = 0; i < parked.size();) {
    Path path = parked[i];
    LaneMask awaited = getAwaitedLanes(path), present = 0;
    for (Path other : parked)
      if (canMeet(path.pc, other.pc))
        present |= other.lanes & awaited;
    if (present != awaited) {
      ++i;
      continue;
    }
    // Steps read uniform operands from the first lane, so run its instruction.
    if (Error error =
            execute(findParkedPath(getFirstLane(present))->pc, present))
      return error;
    for (Path &other : parked) {
      addPath(runnable, {other.pc + 1, other.lanes & present});
      other.lanes &= ~present;
    }
    parked.erase(std::remove_if(parked.begin(), parked.end(),
                                [](Path other) { return other.lanes == 0; }),
                 parked.end());
    i = 0;
  }
  return Error::success();
}

Error Warp::explainDivergence() {
  Path path = parked.back();
  instruction = &kernel.instructions[path.pc];
  unsigned missing = getFirstLane(getAwaitedLanes(path) & ~path.lanes);
  const Path *other = findParkedPath(missing);
  return blame(
      getFirstLane(path.lanes),
      makeFault(FaultKind::Divergence,
                "waits for lane " + Twine(missing) +
                    " of its warp, which has diverged and waits at "
                    "PTX line " +
                    Twine(kernel.instructions[other->pc].line.number)));
}

inline Error Warp::step() {
  auto [pc, here] = runnable.back();
  instruction = &kernel.instructions[pc];
  LaneMask lanes = here;
  if (instruction->isGuarded)
    lanes &= toMask(registers[instruction->guard]) ^
             toPredicate(instruction->isGuardNegated);

  Flow flow = instruction->flow;
  if (lanes == live && flow != Flow::Branch && flow != Flow::Exit) {
    ++runnable.back().pc;
    return execute(pc, lanes);
  }

  runnable.pop_back();
  addPath(runnable, {pc + 1, flow == Flow::Next ? here : here & ~lanes});
  if (lanes == 0)
    return Error::success();
  switch (flow) {
  case Flow::Next:
    return execute(pc, lanes);
  case Flow::Branch:
    addPath(runnable, {instruction->target, lanes});
    return Error::success();
  case Flow::Exit:
    live &= ~lanes;
    break;
  case Flow::Converge:
  case Flow::Rendezvous:
    addPath(parked, {pc, lanes});
    break;
  }
  return resumeParkedPaths();
}

Error Warp::run(unsigned budget) {
  unsigned count = 0;
  for (; count < budget && isRunnable(); ++count)
    if (Error error = runnable.empty() ? explainDivergence() : step())
      return error;
  block.counters.warpInstructions += count;
  numExecuted += count;
  if (numExecuted > block.config.maxWarpInstructions && !isDone())
    return makeFault(FaultKind::Deadlock,
                     "warp " + Twine(getIndex()) + " has run more than " +
                         Twine(block.config.maxWarpInstructions) +
                         " instructions: a deadlock or an endless loop");
  return Error::success();
}

} // namespace gdn::emu
