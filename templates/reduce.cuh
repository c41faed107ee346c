// Sums and maxima within a warp, which must call these as a whole. The trees
// are fixed, so every lane gets the same bits on every run.

#pragma once

#include "registers.cuh"

namespace gdn {

enum : unsigned { kAllLanes = 0xffffffff };

struct Add {
  static GDN_DEVICE float combine(float a, float b) { return a + b; }
};

struct Max {
  static GDN_DEVICE float combine(float a, float b) { return maxOrNan(a, b); }
};

/// Combines the lanes whose numbers differ only in `LaneMask`.
template <typename Kind, int LaneMask>
GDN_DEVICE float reduceLanes(float x) {
  if constexpr (LaneMask == 0) {
    return x;
  } else {
    constexpr int kLowest = LaneMask & -LaneMask;
    return reduceLanes<Kind, LaneMask - kLowest>(
        Kind::combine(x, __shfl_xor_sync(kAllLanes, x, kLowest)));
  }
}

template <typename Kind, typename Target, int LaneMask, int... I, int... J>
GDN_DEVICE void reduce(float *result, const float *x, Sequence<I...>,
                       Sequence<J...>) {
  ((result[GDN_CONSTANT(Target::of(I))] =
        GDN_CONSTANT(Target::isFirst(I))
            ? x[I]
            : Kind::combine(result[GDN_CONSTANT(Target::of(I))], x[I])),
   ...);
  ((result[J] = reduceLanes<Kind, LaneMask>(result[J])), ...);
}

/// `Target` gives the result's register for each of the input's.
template <typename Kind, typename Target, int LaneMask, int M, int N>
GDN_DEVICE void reduce(Regs<float, M> &result, const Regs<float, N> &x) {
  reduce<Kind, Target, LaneMask>(result, x, UpTo<N>(), UpTo<M>());
}

template <typename Kind, typename Target, int LaneMask, int N>
GDN_DEVICE float reduce(const Regs<float, N> &x) {
  Regs<float, 1> result;
  reduce<Kind, Target, LaneMask>(result, x);
  return result[0];
}

template <typename Target, int LaneMask, int... I, int... J>
GDN_DEVICE void sumProducts(float *result, const float *a, const float *b,
                            Sequence<I...>, Sequence<J...>) {
  ((result[GDN_CONSTANT(Target::of(I))] =
        GDN_CONSTANT(Target::isFirst(I))
            ? a[I] * b[I]
            : fmaf(a[I], b[I], result[GDN_CONSTANT(Target::of(I))])),
   ...);
  ((result[J] = reduceLanes<Add, LaneMask>(result[J])), ...);
}

/// Like `reduce` of a * b, but a thread does not round its products.
template <typename Target, int LaneMask, int M, int N>
GDN_DEVICE void sumProducts(Regs<float, M> &result, const Regs<float, N> &a,
                            const Regs<float, N> &b) {
  sumProducts<Target, LaneMask>(result, a, b, UpTo<N>(), UpTo<M>());
}

/// Each group of `Lanes` lanes holds the vector in order, N elements a lane.
template <int Lanes, int N>
GDN_DEVICE void cumsum(Regs<float, N> &x, const Regs<float, N> &input) {
  copy(x, input);
#pragma unroll
  for (int i = 1; i < N; ++i)
    x[i] += x[i - 1];

  int lane = threadIdx.x % Lanes;
  float total = x[N - 1];
#pragma unroll
  for (int distance = 1; distance < Lanes; distance *= 2) {
    float earlier = __shfl_up_sync(kAllLanes, total, distance, Lanes);
    total = lane < distance ? total : earlier + total;
  }
  float before = __shfl_up_sync(kAllLanes, total, 1, Lanes);
#pragma unroll
  for (int i = 0; i < N; ++i)
    x[i] = lane == 0 ? x[i] : before + x[i];
}

} // namespace gdn
