// A block's place in the grid, and its barriers.

#pragma once

#include "global.cuh"

namespace gdn {

/// The position along an axis of `extent`, below which the earlier axes have
/// `inner` points together. A launch covers the programs from `first` on.
GDN_DEVICE Index getProgramId(Index first, Index inner, Index extent) {
  return Index(toUnsigned(first + blockIdx.x) / inner % extent);
}

/// Numbers the programs along axis 2 without those of idle spans, which `idle`
/// describes as for `tile.idle`. It is read at each use, to hold no register.
template <Index Size>
struct Busy {
  explicit GDN_DEVICE Busy(Index start) : start(start) {}

  /// Moves `first` on by the `extent` that has blocks, and returns whether this
  /// block has a program there.
  GDN_DEVICE bool takeTurn(Index &first, Index inner, Index extent,
                           const Index *idle) {
    first = start + turns++ * (inner * extent);
    return getNumber(first, inner) <= getPlace(idle, kEnd);
  }

  static GDN_DEVICE Index getProgramId(Index first, Index inner,
                                       const Index *idle) {
    Index number = getNumber(first, inner), count = loadScalar(idle, kCount);
    return number < getPlace(idle, kRow) ? number : number + count;
  }

private:
  enum : int { kFirst, kCount, kRow, kEnd };

  static GDN_DEVICE Index getNumber(Index first, Index inner) {
    return Index(toUnsigned(first + blockIdx.x) / inner);
  }

  /// Of the first idle span, if it began at the row in `field`.
  static GDN_DEVICE Index getPlace(const Index *idle, int field) {
    if constexpr (Size == 0)
      return loadScalar(idle, kFirst);
    else
      return loadScalar(idle, kFirst) + loadScalar(idle, field) / Size;
  }

  /// `start` is a kernel's parameter, so only `turns` takes a register.
  Index start;
  int turns = 0;
};

/// Moves what `condition` guards out of the usual path's way.
GDN_DEVICE bool rarely(bool condition) {
  return __builtin_expect(uniformly(condition), false);
}

/// The whole block must call it.
GDN_DEVICE void barrier() { __syncthreads(); }

GDN_DEVICE void commitCopies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int Pending>
GDN_DEVICE void waitForCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

} // namespace gdn
