// Sums and maxima within a warp, which must call these as a whole. The trees
// are fixed, so every lane gets the same bits on every run.

#pragma once

#include "registers.cuh"

namespace gdn {

constexpr unsigned kAllLanes = 0xffffffffu;

struct Add {
  static __forceinline__ float combine(float a, float b) { return a + b; }
};

struct Max {
  static __forceinline__ float combine(float a, float b) {
    return maxOrNan(a, b);
  }
};

/// `Target` gives the result's register for each of the input's. Lanes whose
/// numbers differ only in `LaneMask` hold parts of the same results.
template <typename Kind, typename Target, int LaneMask, int N>
__forceinline__ auto reduce(const Regs<float, N> &x) {
  Regs<float, Target::kReach + 1> result;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    int to = Target::at(i);
    result.set(to, Target::isFirst(i)
                       ? x.get(i)
                       : Kind::combine(result.get(to), x.get(i)));
  }
#pragma unroll
  for (int i = 0; i <= Target::kReach; ++i) {
    float value = result.get(i);
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2)
      if (distance & LaneMask)
        value =
            Kind::combine(value, __shfl_xor_sync(kAllLanes, value, distance));
    result.set(i, value);
  }
  return result;
}

template <typename Kind, typename Target, int LaneMask, int N>
__forceinline__ float reduceToScalar(const Regs<float, N> &x) {
  return reduce<Kind, Target, LaneMask>(x).get(0);
}

/// Each group of `Lanes` lanes holds the vector in order, N elements a lane.
template <int Lanes, int N>
__forceinline__ Regs<float, N> cumsum(Regs<float, N> x) {
#pragma unroll
  for (int i = 1; i < N; ++i)
    x.set(i, x.get(i - 1) + x.get(i));

  int lane = threadIdx.x % Lanes;
  float total = x.get(N - 1);
#pragma unroll
  for (int distance = 1; distance < Lanes; distance *= 2) {
    float earlier = __shfl_up_sync(kAllLanes, total, distance, Lanes);
    total = lane < distance ? total : earlier + total;
  }
  float before = __shfl_up_sync(kAllLanes, total, 1, Lanes);
#pragma unroll
  for (int i = 0; i < N; ++i)
    x.set(i, lane == 0 ? x.get(i) : before + x.get(i));
  return x;
}

} // namespace gdn
