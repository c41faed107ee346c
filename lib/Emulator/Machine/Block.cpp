//===- Block.cpp - A thread block: its warps, memory and barriers ---------===//

#include "Machine/Block.h"

#include "Machine/AddressSpace.h"

#include <cstring>

namespace gdn::emu {

static uint32_t getSharedBytes(const Kernel &kernel,
                               const LaunchConfig &config) {
  if (config.dynamicSharedBytes == 0)
    return kernel.info.staticSharedBytes;
  return kernel.dynamicSharedOffset + config.dynamicSharedBytes;
}

Block::Block(const Program &program, const Kernel &kernel,
             const LaunchConfig &config, void *const *paramValues,
             AddressSpace &global)
    : program(program), kernel(kernel), config(config),
      numThreads(config.block.x * config.block.y * config.block.z),
      params(kernel.totalParamBytes), global(global),
      shared(getSharedBytes(kernel, config)) {
  for (size_t i = 0; i < kernel.paramOffsets.size(); ++i)
    std::memcpy(params.data() + kernel.paramOffsets[i], paramValues[i],
                kernel.info.paramBytes[i]);
  for (unsigned index = 0; index * warpSize < numThreads; ++index)
    warps.emplace_back(*this, index);
}

ThreadPosition Block::getThreadPosition(unsigned warp, unsigned lane) const {
  return {config, position, delinearize(warp * warpSize + lane, config.block),
          warp, lane};
}

Error Block::run(Dim3 newPosition, Schedule &schedule) {
  position = newPosition;
  global.startBlock();
  shared.reset();
  barriers = {};
  retiredClock = {};
  for (Warp &warp : warps)
    warp.reset();

  for (numLiveWarps = warps.size(); numLiveWarps != 0;) {
    uint32_t runnable = 0;
    for (const Warp &warp : warps)
      runnable |= uint32_t(warp.isRunnable()) << warp.getIndex();
    if (runnable == 0)
      return explainDeadlock();
    Schedule::Turn turn = schedule.getNextTurn(runnable);
    Warp &warp = warps[turn.warp];
    if (Error error = warp.run(turn.numInstructions))
      return locate(std::move(error), warp);
    if (warp.isDone())
      retire(warp);
  }
  return Error::success();
}

Error Block::locate(Error fault, const Warp &warp) const {
  return addContext(std::move(fault),
                    "kernel '" + kernel.info.name + "', block " +
                        toString(position) + ": ",
                    warp.getInstruction().line);
}

void Block::retire(Warp &warp) {
  --numLiveWarps;
  warp.clock.releaseInto(retiredClock);
  for (unsigned id = 0; id < barriers.size(); ++id)
    completeIfFull(id);
}

Error Block::arrive(Warp &warp, const Arrival &arrival) {
  auto refuse = [&](const Twine &reason) {
    return makeFault(FaultKind::InvalidPtx,
                     "warp " + Twine(warp.getIndex()) + " arrives at barrier " +
                         Twine(arrival.barrier) + ", but " + reason);
  };
  if (arrival.barrier >= barriers.size())
    return refuse("a block has only " + Twine(barriers.size()));
  if (arrival.numThreads &&
      (*arrival.numThreads == 0 || *arrival.numThreads % warpSize != 0))
    return refuse("its thread count, " + Twine(*arrival.numThreads) +
                  ", is not a positive multiple of 32");
  Barrier &barrier = barriers[arrival.barrier];
  unsigned awaitedByOthers = getAwaitedWarps(barrier);
  barrier.numThreads = arrival.numThreads;
  if (barrier.numWarps != 0 && getAwaitedWarps(barrier) != awaitedByOthers)
    return refuse("other warps gave it a different thread count");

  ++barrier.numWarps;
  barrier.votesFor += std::popcount(arrival.votes);
  barrier.votesAgainst += std::popcount(warp.getLiveLanes() & ~arrival.votes);
  warp.clock.releaseInto(barrier.clock);
  if (arrival.waits)
    warp.blockedOn = arrival.barrier;
  completeIfFull(arrival.barrier);
  return Error::success();
}

unsigned Block::getAwaitedWarps(const Barrier &barrier) const {
  return barrier.numThreads ? *barrier.numThreads / warpSize : numLiveWarps;
}

void Block::completeIfFull(unsigned id) {
  Barrier &barrier = barriers[id];
  if (barrier.numWarps == 0 || barrier.numWarps < getAwaitedWarps(barrier))
    return;
  if (!barrier.numThreads)
    barrier.clock.join(retiredClock);
  for (Warp &warp : warps) {
    if (warp.blockedOn != id)
      continue;
    warp.blockedOn.reset();
    warp.clock.acquire(barrier.clock);
    warp.barrierVotesFor = barrier.votesFor;
    warp.barrierVotesAgainst = barrier.votesAgainst;
  }
  barrier = {};
  ++counters.barriers;
}

Error Block::explainDeadlock() const {
  std::string message = "deadlock: every warp is blocked";
  const Warp *first = nullptr;
  for (const Warp &warp : warps) {
    if (!warp.blockedOn)
      continue;
    first = first ? first : &warp;
    const Barrier &barrier = barriers[*warp.blockedOn];
    message +=
        ("\n  warp " + Twine(warp.getIndex()) + " waits at line " +
         Twine(warp.getInstruction().line.number) + " for barrier " +
         Twine(*warp.blockedOn) + ", which has " + Twine(barrier.numWarps) +
         " of " + Twine(getAwaitedWarps(barrier)) + " warps")
            .str();
  }
  return locate(makeFault(FaultKind::Deadlock, message), *first);
}

} // namespace gdn::emu
