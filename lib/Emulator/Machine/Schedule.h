//===- Schedule.h - The order in which blocks and warps run ---------------===//

#ifndef GDN_LIB_EMULATOR_MACHINE_SCHEDULE_H
#define GDN_LIB_EMULATOR_MACHINE_SCHEDULE_H

#include "gdn/Emulator/Emulator.h"

#include <optional>

namespace gdn::emu {

/// The position with the given rank when x runs fastest.
inline Dim3 delinearize(uint64_t rank, Dim3 size) {
  return {uint32_t(rank % size.x), uint32_t(rank / size.x % size.y),
          uint32_t(rank / size.x / size.y)};
}

/// A seed gives the same schedule on every host.
class Schedule {
public:
  struct Turn {
    unsigned warp;
    unsigned numInstructions;
  };

  Schedule(uint64_t seed, Dim3 grid);

  uint64_t getNumBlocks() const { return numBlocks; }

  /// Yields each block once in `getNumBlocks()` calls.
  Dim3 getNextBlock();

  /// Picks one of the warps whose bit is set in `runnable`.
  Turn getNextTurn(uint32_t runnable);

  /// Which of `count` copies in flight ends now, if any. Without a seed none
  /// does, so each ends only when the block cannot go on without it.
  std::optional<size_t> pickCopyToEnd(size_t count);

private:
  uint64_t drawBelow(uint64_t bound);

  bool isShuffled;
  uint64_t randomState;
  Dim3 grid;
  uint64_t numBlocks;
  /// Stepping by a stride coprime to the count permutes a grid of any size.
  uint64_t nextBlock = 0, blockStride = 1;
  unsigned nextWarp = 0;
};

} // namespace gdn::emu

#endif // GDN_LIB_EMULATOR_MACHINE_SCHEDULE_H
