//===- Clock.h - Happens-before among the threads of a block --------------===//

#ifndef GDN_LIB_EMULATOR_MACHINE_CLOCK_H
#define GDN_LIB_EMULATOR_MACHINE_CLOCK_H

#include "Machine/Lanes.h"

#include <algorithm>
#include <vector>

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

/// A source of asynchronous work that ends in order: a warp's `wgmma` groups, a
/// thread's copies, or the phases of an mbarrier.
using Stream = uint16_t;

/// One piece of the work of a stream, counted from 0.
struct Event {
  Stream stream;
  Epoch epoch;
};

/// A part of the block's past: for each warp, thread and stream, all that it
/// did before some epoch. Only kernels with mbarriers or asynchronous work have
/// entries for threads and streams.
struct Frontier {
  void join(const Frontier &other);
  void intersect(const Frontier &other);
  void add(Event event);
  void addThread(unsigned warp, unsigned lane, Epoch before);

  bool has(Event event) const {
    return event.stream < streams.size() && event.epoch < streams[event.stream];
  }

  /// Those of `lanes` of `warp` whose work in `when` is not included.
  LaneMask getMissingLanes(unsigned warp, LaneMask lanes, Epoch when) const {
    if (when < warps[warp])
      return 0;
    size_t first = size_t(warp) * warpSize;
    if (first < threads.size())
      for (unsigned lane : EachLane(lanes))
        if (when < threads[first + lane])
          lanes &= ~getLaneBit(lane);
    return lanes;
  }

  VectorClock warps = {};
  std::vector<Epoch> threads, streams;
};

/// What a thread, or a barrier, is ordered after.
struct Knowledge {
  void join(const Knowledge &other);
  /// Adds an event that has been waited for.
  void add(Event event);

  /// Work whose accesses are visible.
  Frontier visible;
  /// The part of it that a `fence.proxy.async` has come after.
  Frontier fenced;
  /// Work that has certainly happened, visible or not. It counts a warp as soon
  /// as it counts one of its lanes.
  Frontier past;
};

/// What the lanes of one warp are ordered after. A synchronising object, such
/// as a barrier, holds a `Knowledge` that lanes release into and acquire.
class WarpClock {
public:
  /// As a lane: the warp as a whole, which knows what all of its lanes know.
  static constexpr unsigned wholeWarp = warpSize;

  explicit WarpClock(unsigned warp) : warp(warp) {}

  unsigned getWarp() const { return warp; }
  Epoch getEpoch() const { return epoch; }

  const Knowledge &getKnowledge(unsigned lane) const {
    for (const Group &group : groups)
      if (lane != wholeWarp && (group.lanes & getLaneBit(lane)))
        return group.known;
    return common;
  }

  void syncWholeWarp();
  void syncLanes(LaneMask members);

  /// Hands over what `members` have done and what they know.
  void release(LaneMask members, Knowledge &object);
  /// Hands over only that `members` have come this far.
  void signal(LaneMask members, Knowledge &object);
  void acquire(LaneMask members, const Knowledge &object);
  void acquire(LaneMask members, Event event);
  /// `fence.proxy.async`.
  void fence(LaneMask members);

  /// Whether `lane` has synchronised with `other`, a lane of the same warp,
  /// since `when` in a group smaller than the warp.
  bool followsLane(unsigned lane, unsigned other, Epoch when) const {
    return when < lanes[lane][other];
  }

private:
  struct Group {
    LaneMask lanes;
    Knowledge known;
  };

  template <typename Visit>
  void read(LaneMask members, Visit visit) const;
  template <typename Change>
  void update(LaneMask members, Change change);
  void addOwnWork(LaneMask members, Frontier &frontier) const;

  unsigned warp;
  Epoch epoch = 1;
  Knowledge common;
  /// Empty while all lanes know the same, and otherwise a partition of them.
  std::vector<Group> groups;
  std::array<VectorClock, warpSize> lanes = {};
};

} // namespace gdn::emu

#endif // GDN_LIB_EMULATOR_MACHINE_CLOCK_H
