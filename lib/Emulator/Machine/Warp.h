//===- Warp.h - 32 threads that run together ------------------------------===//

#ifndef GDN_LIB_EMULATOR_MACHINE_WARP_H
#define GDN_LIB_EMULATOR_MACHINE_WARP_H

#include "Machine/Clock.h"
#include "Machine/ProductRegisters.h"
#include "Program.h"

namespace gdn::emu {

class Block;

/// Asynchronous work that is committed in groups, which end in order.
struct WorkQueue {
  /// The end of the group that is not committed yet.
  Event getOpenGroup(Block &block);

  /// The newest group that a wait which spares `allowed` groups ends.
  std::optional<Event> getAwaitedGroup(uint64_t allowed) const {
    if (!stream || numCommitted <= allowed)
      return std::nullopt;
    return Event{*stream, Epoch(numCommitted - allowed - 1)};
  }

  /// Made for the first work, so that clocks stay short.
  std::optional<Stream> stream;
  Epoch numCommitted = 0;
};

/// A thread's bulk copies to global memory.
struct BulkStores {
  struct Chunk {
    uint64_t address;
    unsigned bytes;
    Epoch group;
  };

  WorkQueue queue;
  /// What they write, until it is waited for.
  std::vector<Chunk> chunks;
  /// The newest copy, until its source is known to have been read.
  const Instruction *unread = nullptr;
  Epoch unreadGroup = 0;
};

/// A warp's `cp.async` copies that have not been waited for.
struct AsyncCopies {
  struct Copy {
    uint32_t address;
    uint32_t group;
    uint32_t line;
    uint8_t bytes, lane;
  };

  /// Copies that a `cp.async.mbarrier.arrive` tracks. Waiting for their group
  /// still ends them too.
  struct Handover {
    Event event;
    uint32_t group;
    unsigned lane;
  };

  std::vector<Copy> pending;
  std::vector<Handover> handovers;
  /// Each handover commits a group of its lane's queue.
  std::array<WorkQueue, warpSize> queues;
  /// How many groups each lane has committed, which is also its open group.
  std::array<uint32_t, warpSize> committedGroups = {};
};

/// Lanes that branch apart form paths. The path at the lowest instruction runs
/// first and paths that meet are merged, which reconverges most code. As on the
/// hardware nothing depends on that: a warp-wide instruction waits for its
/// lanes.
class Warp {
public:
  Warp(Block &block, unsigned index);

  /// Returns to the kernel's entry, for the block's current position.
  void reset();

  /// Runs up to `budget` instructions, or until the warp blocks or ends.
  Error run(unsigned budget);

  bool isDone() const { return live == 0; }
  bool isRunnable() const {
    return !isDone() && !blockedOn && awaitedRegisters == 0 &&
           (!runnable.empty() || sleepers.empty());
  }
  unsigned getIndex() const { return clock.getWarp(); }
  LaneMask getLiveLanes() const { return live; }
  /// The member mask that `lane` brought to the running instruction.
  LaneMask getMembers(unsigned lane) const;
  /// The instruction that is running, or ran last.
  const Instruction &getInstruction() const { return *instruction; }

  Lanes &operator[](Slot slot) { return registers[slot]; }

  uint64_t read64(Slot slot, unsigned lane) const {
    return registers[slot][lane] | uint64_t(registers[slot + 1][lane]) << 32;
  }

  void write(Slot slot, const Lanes &value, LaneMask lanes) {
    if (lanes == allLanes)
      registers[slot] = value;
    else
      blend(slot, value, lanes);
  }

  /// Names the thread of `lane` in `fault`.
  Error blame(unsigned lane, Error fault) const;

  /// Fails unless all 32 lanes run `what`.
  Error checkWhole(LaneMask lanes, StringRef what) const;

  /// Lanes whose wait on an mbarrier has failed, and will probably try again.
  struct Sleeper {
    const Instruction *wait;
    LaneMask lanes;
    uint32_t barrier;
  };

  /// Stops `lanes` after the running instruction; other lanes go on.
  void sleep(LaneMask lanes, uint32_t barrier);
  /// Wakes those that wait for the mbarrier at that address, or all.
  void wake(std::optional<uint32_t> barrier = {});
  llvm::ArrayRef<Sleeper> getSleepers() const { return sleepers; }

  Block &block;
  WarpClock clock;
  AsyncCopies copies;
  std::array<BulkStores, warpSize> bulkStores;
  WorkQueue products;
  ProductRegisters productRegisters;
  /// The count that a `setmaxnreg.inc` waits for, or 0.
  uint32_t awaitedRegisters = 0;
  /// The `.local` bytes of lane 0, then of lane 1, and so on.
  std::vector<std::byte> localMemory;
  /// The barrier that the warp waits at.
  std::optional<unsigned> blockedOn;
  /// How many threads arrived at the warp's last barrier with a true and with a
  /// false predicate.
  uint32_t barrierVotesFor = 0, barrierVotesAgainst = 0;

private:
  struct Path {
    uint32_t pc;
    LaneMask lanes;
  };

  void blend(Slot slot, const Lanes &value, LaneMask lanes);
  Error step();
  Error checkRegisterUses(LaneMask lanes);
  Error execute(uint32_t pc, LaneMask lanes);
  static void addPath(llvm::SmallVectorImpl<Path> &paths, Path path);
  const Path *findParkedPath(unsigned lane) const;
  bool canMeet(uint32_t pc, uint32_t otherPc) const;
  LaneMask getAwaitedLanes(Path path) const;
  Error resumeParkedPaths();
  Error explainDivergence();

  const Kernel &kernel;
  std::vector<Lanes> registers;
  /// Sorted by falling `pc`, so the last one runs next.
  llvm::SmallVector<Path, 4> runnable;
  /// Paths that wait for other lanes at a warp-wide instruction.
  llvm::SmallVector<Path, 4> parked;
  llvm::SmallVector<Sleeper, 2> sleepers;
  LaneMask live = 0;
  const Instruction *instruction = nullptr;
  uint64_t numExecuted = 0;
};

} // namespace gdn::emu

#endif // GDN_LIB_EMULATOR_MACHINE_WARP_H
