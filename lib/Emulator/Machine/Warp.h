//===- Warp.h - 32 threads that run together ------------------------------===//

#ifndef GDN_LIB_EMULATOR_MACHINE_WARP_H
#define GDN_LIB_EMULATOR_MACHINE_WARP_H

#include "Machine/Clock.h"
#include "Program.h"

namespace gdn::emu {

class Block;

/// A warp's `cp.async` copies that have not been waited for.
struct AsyncCopies {
  struct Copy {
    uint32_t address;
    uint32_t group;
    uint32_t line;
    uint8_t bytes, lane;
  };

  std::vector<Copy> pending;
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
  bool isRunnable() const { return !isDone() && !blockedOn; }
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

  Block &block;
  WarpClock clock;
  AsyncCopies copies;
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
  LaneMask live = 0;
  const Instruction *instruction = nullptr;
  uint64_t numExecuted = 0;
};

} // namespace gdn::emu

#endif // GDN_LIB_EMULATOR_MACHINE_WARP_H
