//===- Schedule.cpp - The order in which blocks and warps run -------------===//

#include "Machine/Schedule.h"

#include "Machine/Lanes.h"

#include <numeric>

namespace gdn::emu {

/// Turns end, so that a warp which spins on a flag lets its writer run.
static constexpr unsigned maxTurnLog2 = 13;

Schedule::Schedule(uint64_t seed, Dim3 grid)
    : isShuffled(seed != 0), randomState(seed), grid(grid),
      numBlocks(uint64_t(grid.x) * grid.y * grid.z) {
  if (!isShuffled)
    return;
  nextBlock = drawBelow(numBlocks);
  do
    blockStride = 1 + drawBelow(numBlocks);
  while (std::gcd(blockStride, numBlocks) != 1);
}

/// SplitMix64.
uint64_t Schedule::drawBelow(uint64_t bound) {
  uint64_t bits = randomState += 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return (bits ^ (bits >> 31)) % bound;
}

Dim3 Schedule::getNextBlock() {
  Dim3 block = delinearize(nextBlock, grid);
  nextBlock = (nextBlock + blockStride) % numBlocks;
  nextWarp = 0;
  return block;
}

Schedule::Turn Schedule::getNextTurn(uint32_t runnable) {
  if (!isShuffled) {
    unsigned warp =
        (nextWarp + std::countr_zero(std::rotr(runnable, int(nextWarp)))) %
        maxWarpsPerBlock;
    nextWarp = warp + 1;
    return {warp, 1U << maxTurnLog2};
  }
  for (uint64_t skip = drawBelow(std::popcount(runnable)); skip != 0; --skip)
    runnable &= runnable - 1;
  // Short turns interleave warps finely; long ones let a warp run far ahead.
  return {unsigned(std::countr_zero(runnable)),
          1U << drawBelow(maxTurnLog2 + 1)};
}

std::optional<size_t> Schedule::pickCopyToEnd(size_t count) {
  if (!isShuffled || count == 0 || drawBelow(4) != 0)
    return std::nullopt;
  return drawBelow(count);
}

} // namespace gdn::emu
