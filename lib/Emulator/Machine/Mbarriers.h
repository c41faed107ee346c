//===- Mbarriers.h - The mbarrier objects of a block ----------------------===//
//
// A waiter can tell only the running phase from the one before, so nobody may
// be more than one phase from the barrier. That is checked against
// happens-before, not against the order of this run:
//
// - What adds to a phase is ordered after a wait for the phase before.
// - A wait for a phase is ordered after a wait for the phase before.
// - A phase ends only after all waits for the phase before.
//
//===----------------------------------------------------------------------===//

#ifndef GDN_LIB_EMULATOR_MACHINE_MBARRIERS_H
#define GDN_LIB_EMULATOR_MACHINE_MBARRIERS_H

#include "Machine/Access.h"
#include "Machine/Warp.h"

#include <map>

namespace gdn::emu {

struct Mbarrier {
  /// The end of the phase that is running.
  Event getPhaseEnd() const { return {stream, firstEpoch + phase}; }

  uint32_t address = 0;
  bool isValid = false;
  uint32_t phase = 0;
  uint32_t expectedArrivals = 0, pendingArrivals = 0;
  /// Expected but not yet delivered; negative if a copy came first.
  int64_t pendingBytes = 0;

  /// An address keeps its stream when it is initialised again.
  Stream stream = 0;
  Epoch firstEpoch = 0;
  /// What arrivals have released so far, and had when the last phase ended.
  Knowledge gathered, published;

  /// When and where a warp last saw that the previous phase had ended.
  struct Sighting {
    Epoch epoch;
    unsigned line;
  };
  llvm::SmallVector<std::optional<Sighting>, 0> sightings;
  /// The newest bulk copy that reports here, until its phase is seen to end.
  const Instruction *unseenCopy = nullptr;
  uint32_t unseenCopyPhase = 0;
};

/// Every operation is on behalf of some lanes of a warp, and its fault is
/// worded to follow the name of a thread.
class Mbarriers {
public:
  explicit Mbarriers(Block &block) : block(block) {}

  void reset();

  Error initialize(Warp &warp, unsigned lane, uint32_t address, uint32_t count);
  Error invalidate(Warp &warp, unsigned lane, Mbarrier &barrier);
  /// Fails unless `lane` is ordered after an initialisation at `address`.
  Expected<Mbarrier &> find(Warp &warp, unsigned lane, uint32_t address);

  /// Adds to the bytes that the running phase expects and then arrives `count`
  /// times; either may be 0. The caller releases into `gathered` beforehand.
  Error update(Warp &warp, unsigned lane, Mbarrier &barrier, int64_t bytes,
               uint64_t count);
  /// Makes `lanes` see that the previous phase has ended.
  Error observe(Warp &warp, LaneMask lanes, Mbarrier &barrier);

  /// Starts a bulk copy that will deliver `bytes` to the running phase.
  Error startCopy(Warp &warp, unsigned lane, Mbarrier &barrier, uint32_t bytes);
  size_t getNumCopies() const { return copies.size(); }
  /// Delivers one of the copies in flight, of which the oldest is number 0.
  Error endCopy(size_t index);

  /// Fails if a bulk copy could outlive the block.
  Error checkFinished() const;
  /// Says what the running phase of the barrier at `address` lacks.
  std::string describe(uint32_t address) const;

  /// Rises whenever a barrier changes.
  uint64_t getVersion() const { return version; }

private:
  struct Copy {
    Mbarrier *barrier;
    uint32_t bytes;
    SourceLine line;
  };

  Error access(Warp &warp, unsigned lane, uint32_t address, AccessKind kind);
  Error endPhaseIfComplete(Mbarrier &barrier);

  Block &block;
  std::map<uint32_t, Mbarrier> barriers;
  std::vector<Copy> copies;
  uint64_t version = 0;
};

} // namespace gdn::emu

#endif // GDN_LIB_EMULATOR_MACHINE_MBARRIERS_H
