// A block's place in the grid, and its barriers.

#pragma once

#include "numeric.cuh"

namespace gdn {

/// The position along an axis of `extent`, below which the earlier axes have
/// `inner` points together. A launch covers the programs from `first` on.
__forceinline__ Index getProgramId(Index first, Index inner, Index extent) {
  return Index(toUnsigned(first + blockIdx.x) / inner % extent);
}

/// The whole block must call it.
__forceinline__ void barrier() { __syncthreads(); }

__forceinline__ void commitCopies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int Pending>
__forceinline__ void waitForCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

} // namespace gdn
