//===- Block.h - A thread block: its warps, memory and barriers -----------===//

#ifndef GDN_LIB_EMULATOR_MACHINE_BLOCK_H
#define GDN_LIB_EMULATOR_MACHINE_BLOCK_H

#include "Machine/Schedule.h"
#include "Machine/SharedMemory.h"
#include "Machine/Warp.h"

namespace gdn::emu {

/// A warp's arrival at a barrier.
struct Arrival {
  uint32_t barrier;
  /// How many threads complete the barrier; by default all that still run.
  std::optional<uint32_t> numThreads;
  bool waits;
  /// The lanes that vote true in a `bar.red`.
  LaneMask votes = 0;
};

/// Runs the blocks of one launch, one at a time, in the same storage.
class Block {
public:
  Block(const Program &program, const Kernel &kernel,
        const LaunchConfig &config, void *const *params, AddressSpace &global);
  Block(const Block &) = delete;
  Block &operator=(const Block &) = delete;

  Error run(Dim3 position, Schedule &schedule);

  Error arrive(Warp &warp, const Arrival &arrival);

  ThreadPosition getThreadPosition(unsigned warp, unsigned lane) const;

  const Program &program;
  const Kernel &kernel;
  const LaunchConfig &config;
  const unsigned numThreads;
  std::vector<std::byte> params;
  AddressSpace &global;
  SharedMemory shared;
  Counters counters;

private:
  struct Barrier {
    std::optional<uint32_t> numThreads;
    unsigned numWarps = 0;
    uint32_t votesFor = 0, votesAgainst = 0;
    VectorClock clock = {};
  };

  unsigned getAwaitedWarps(const Barrier &barrier) const;
  void completeIfFull(unsigned id);
  void retire(Warp &warp);
  Error explainDeadlock() const;
  Error locate(Error fault, const Warp &warp) const;

  Dim3 position;
  std::vector<Warp> warps;
  unsigned numLiveWarps = 0;
  std::array<Barrier, 16> barriers;
  /// A warp that has ended counts as having arrived at block-wide barriers.
  VectorClock retiredClock = {};
};

} // namespace gdn::emu

#endif // GDN_LIB_EMULATOR_MACHINE_BLOCK_H
