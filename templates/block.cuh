// A block's place in the grid, and its barriers.

#pragma once

#include "numeric.cuh"

namespace gdn {

/// The position along an axis of `extent`, below which the earlier axes have
/// `inner` points together. A launch covers the programs from `first` on.
GDN_DEVICE Index getProgramId(Index first, Index inner, Index extent) {
  return Index(toUnsigned(first + blockIdx.x) / inner % extent);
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
