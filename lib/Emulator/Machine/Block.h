//===- Block.h - A thread block: its warps, memory and barriers -----------===//

#ifndef GDN_LIB_EMULATOR_MACHINE_BLOCK_H
#define GDN_LIB_EMULATOR_MACHINE_BLOCK_H

#include "Machine/Mbarriers.h"
#include "Machine/Schedule.h"
#include "Machine/SharedMemory.h"
#include "Machine/Warpgroups.h"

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
        const LaunchConfig &config, void *const *params, AddressSpace &global,
        Schedule &schedule);
  Block(const Block &) = delete;
  Block &operator=(const Block &) = delete;

  Error run(Dim3 position);

  Error arrive(Warp &warp, const Arrival &arrival);

  Stream makeStream() { return numStreams++; }

  ThreadPosition getThreadPosition(unsigned warp, unsigned lane) const;

  const Program &program;
  const Kernel &kernel;
  const LaunchConfig &config;
  const unsigned numThreads;
  std::vector<std::byte> params;
  AddressSpace &global;
  Schedule &schedule;
  SharedMemory shared;
  std::vector<Warp> warps;
  Mbarriers mbarriers{*this};
  Warpgroups warpgroups{*this};
  Counters counters;

private:
  struct Barrier {
    std::optional<uint32_t> numThreads;
    unsigned numWarps = 0;
    uint32_t votesFor = 0, votesAgainst = 0;
    /// Bit `i` says that warp `i` has arrived.
    uint32_t arrived = 0;
    Knowledge clock;
  };

  unsigned getAwaitedWarps(const Barrier &barrier) const;
  void completeIfFull(unsigned id);
  void retire(Warp &warp);
  Error runWarps();
  Error unblock(bool isStalled);
  Error checkFinished() const;
  Error explainDeadlock() const;

  Dim3 position;
  unsigned numLiveWarps = 0;
  Stream numStreams = 0;
  /// How often sleepers have been woken in vain since mbarriers last changed.
  unsigned numTimeouts = 0;
  uint64_t mbarrierVersion = 0;
  std::array<Barrier, 16> barriers;
  /// A warp that has ended counts as having arrived at block-wide barriers.
  Knowledge retiredClock;
};

} // namespace gdn::emu

#endif // GDN_LIB_EMULATOR_MACHINE_BLOCK_H
