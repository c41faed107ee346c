//===- Warpgroups.cpp - Groups of four warps, and their registers ---------===//

#include "Machine/Warpgroups.h"

#include "Machine/Block.h"

namespace gdn::emu {

void Warpgroups::reset() {
  groups.assign(block.numThreads / (warpsPerGroup * warpSize), {});
  registers.assign(block.warps.size(), block.kernel.registersPerThread);
  numFreeRegisters = 0;
}

Error Warpgroups::join(Warp &warp, LaneMask lanes, const Action &action) {
  if (Error error = warp.checkWhole(lanes, "a warpgroup's instruction"))
    return error;
  unsigned index = warp.getIndex();
  auto refuse = [&](const Twine &reason) {
    return makeFault(FaultKind::Divergence,
                     "warp " + Twine(index) +
                         " runs a warpgroup's instruction, but " + reason);
  };
  if (index / warpsPerGroup >= groups.size())
    return refuse("its warpgroup has fewer than 128 threads");

  Group &group = groups[index / warpsPerGroup];
  size_t place = group.numTaken[index % warpsPerGroup]++ - group.numClosed;
  if (place == group.open.size())
    group.open.push_back({action, warp.getInstruction().line, index, 0});
  Entry &entry = group.open[place];
  if (entry.action != action)
    return refuse("warp " + Twine(entry.firstWarp) + " ran " +
                  (entry.action.instruction == action.instruction
                       ? "it with other operands at"
                       : "another one in its place, at") +
                  " PTX line " + Twine(entry.line.number));
  if (++entry.numWarps == warpsPerGroup) {
    group.open.pop_front();
    ++group.numClosed;
  }
  return Error::success();
}

Error Warpgroups::checkFinished() const {
  for (const Group &group : groups)
    if (!group.open.empty())
      return makeFault(FaultKind::Divergence,
                       "only " + Twine(group.open.front().numWarps) +
                           " of the 4 warps of the warpgroup of warp " +
                           Twine(group.open.front().firstWarp) +
                           " ran this instruction",
                       group.open.front().line);
  return Error::success();
}

Error Warpgroups::setRegisters(Warp &warp, uint32_t count, bool increases) {
  uint32_t &own = registers[warp.getIndex()];
  if (own == 0)
    return makeFault(FaultKind::InvalidPtx,
                     "setmaxnreg needs .maxnreg, .maxntid or .reqntid to "
                     "settle how many registers a thread starts with");
  if (increases ? count < own : count > own)
    return makeFault(FaultKind::InvalidPtx,
                     "warp " + Twine(warp.getIndex()) + " cannot " +
                         (increases ? "raise" : "lower") +
                         " its registers from " + Twine(own) + " to " +
                         Twine(count));
  if (increases)
    warp.awaitedRegisters = count;
  else
    numFreeRegisters += std::exchange(own, count) - count;

  for (Warp &waiter : block.warps) {
    uint32_t &held = registers[waiter.getIndex()];
    if (waiter.awaitedRegisters == 0 ||
        waiter.awaitedRegisters - held > numFreeRegisters)
      continue;
    numFreeRegisters -= waiter.awaitedRegisters - held;
    held = std::exchange(waiter.awaitedRegisters, 0);
  }
  return Error::success();
}

std::string Warpgroups::describeShortage(const Warp &warp) const {
  return (Twine(warp.awaitedRegisters) + " registers a thread, but it has " +
          Twine(registers[warp.getIndex()]) + " and the block's pool has " +
          Twine(numFreeRegisters) + " more; each thread started with " +
          Twine(block.kernel.registersPerThread))
      .str();
}

} // namespace gdn::emu
