//===- Clock.h - Happens-before among the threads of a block --------------===//

#ifndef GDN_LIB_EMULATOR_MACHINE_CLOCK_H
#define GDN_LIB_EMULATOR_MACHINE_CLOCK_H

#include "Machine/Lanes.h"

#include <algorithm>

namespace gdn::emu {

/// A warp's epoch starts at 1 and rises whenever its lanes synchronise.
using Epoch = uint32_t;

/// Element `i` says that all that warp (or lane) `i` did before that epoch is
/// known to have happened.
struct VectorClock : std::array<Epoch, maxWarpsPerBlock> {
  void join(const VectorClock &other) {
    for (size_t i = 0; i < size(); ++i)
      (*this)[i] = std::max((*this)[i], other[i]);
  }
};

/// What the lanes of one warp are ordered after. A synchronising object, such
/// as a barrier, holds a `VectorClock` that warps release into and acquire.
class WarpClock {
public:
  explicit WarpClock(unsigned warp) : warp(warp) {}

  unsigned getWarp() const { return warp; }
  Epoch getEpoch() const { return epoch; }

  void syncWholeWarp() { warps[warp] = ++epoch; }

  void syncLanes(LaneMask members) {
    ++epoch;
    VectorClock joined = {};
    for (unsigned lane : EachLane(members)) {
      joined.join(lanes[lane]);
      joined[lane] = epoch;
    }
    for (unsigned lane : EachLane(members))
      lanes[lane] = joined;
  }

  void releaseInto(VectorClock &object) {
    syncWholeWarp();
    object.join(warps);
  }

  void acquire(const VectorClock &object) { warps.join(object); }

  /// Whether this warp is ordered after all that `other` did in `when`.
  bool followsWarp(unsigned other, Epoch when) const {
    return when < warps[other];
  }

  /// Whether `lane` has synchronised with `other`, a lane of the same warp,
  /// since `when` in a group smaller than the warp.
  bool followsLane(unsigned lane, unsigned other, Epoch when) const {
    return when < lanes[lane][other];
  }

private:
  unsigned warp;
  Epoch epoch = 1;
  VectorClock warps = {};
  std::array<VectorClock, warpSize> lanes = {};
};

} // namespace gdn::emu

#endif // GDN_LIB_EMULATOR_MACHINE_CLOCK_H
