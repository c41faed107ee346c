//===- Warpgroups.h - Groups of four warps, and their registers -----------===//

#ifndef GDN_LIB_EMULATOR_MACHINE_WARPGROUPS_H
#define GDN_LIB_EMULATOR_MACHINE_WARPGROUPS_H

#include "Machine/Warp.h"

#include <deque>

namespace gdn::emu {

inline constexpr unsigned warpsPerGroup = 4;

/// Checks that the warps of each warpgroup act alike, and keeps the block's
/// pool of registers. Warps never wait for the others of their group.
class Warpgroups {
public:
  /// What must be the same for all four warps.
  struct Action {
    bool operator==(const Action &) const = default;

    /// Null for `setmaxnreg`, of which only the count matters.
    const Instruction *instruction;
    std::array<uint64_t, 3> operands = {};
  };

  explicit Warpgroups(Block &block) : block(block) {}

  void reset();

  /// Compares the running instruction with what the other warps did in its
  /// place.
  Error join(Warp &warp, LaneMask lanes, const Action &action);
  /// Fails if a warp has ended without an action that another one took.
  Error checkFinished() const;

  /// `setmaxnreg`. The warp blocks while the pool is short of registers.
  Error setRegisters(Warp &warp, uint32_t count, bool increases);
  /// Says what a warp that is blocked on the pool lacks.
  std::string describeShortage(const Warp &warp) const;

private:
  struct Entry {
    Action action;
    SourceLine line;
    unsigned firstWarp, numWarps;
  };

  struct Group {
    /// The actions that some of the warps have yet to take.
    std::deque<Entry> open;
    size_t numClosed = 0;
    std::array<size_t, warpsPerGroup> numTaken = {};
  };

  Block &block;
  std::vector<Group> groups;
  /// For each thread of each warp.
  std::vector<uint32_t> registers;
  /// In the same unit: registers for each lane of one warp.
  uint32_t numFreeRegisters = 0;
};

} // namespace gdn::emu

#endif // GDN_LIB_EMULATOR_MACHINE_WARPGROUPS_H
