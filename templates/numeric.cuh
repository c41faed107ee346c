// Scalar types, and the instructions on them that C++ has no operator for.
// Each is a fixed sequence, so its bits do not depend on NVRTC's choices.

#pragma once

#define GDN_DEVICE __device__ __forceinline__

namespace gdn {

using Index = long long;

template <bool Brain>
struct Half {
  unsigned short bits;
};
using BFloat16 = Half<true>;
using Float16 = Half<false>;

template <typename A, typename B>
constexpr bool kSame = false;
template <typename A>
constexpr bool kSame<A, A> = true;

template <typename T>
constexpr bool kIsHalf = kSame<T, BFloat16> || kSame<T, Float16>;

/// Arithmetic on the result wraps, where C++ would leave an overflow undefined.
GDN_DEVICE unsigned toUnsigned(bool x) { return x; }
GDN_DEVICE unsigned toUnsigned(int x) { return x; }
GDN_DEVICE unsigned long long toUnsigned(Index x) { return x; }

template <typename To, typename From>
GDN_DEVICE To reinterpret(From x) {
  static_assert(sizeof(To) == sizeof(From), "the sizes must agree");
  To result;
  memcpy(&result, &x, sizeof(To));
  return result;
}

/// Takes values, so that it selects between registers and not addresses.
template <typename T>
GDN_DEVICE T choose(bool condition, T a, T b) {
  if constexpr (kIsHalf<T>)
    return {condition ? a.bits : b.bits};
  else
    return condition ? a : b;
}

/// Whether `condition` holds in any lane. Without the vote, ptxas would prepare
/// for a branch to part the lanes, even where they all agree.
GDN_DEVICE bool uniformly(bool condition) {
  return __any_sync(0xffffffff, condition);
}

GDN_DEVICE float widen(BFloat16 x) {
  return __uint_as_float(unsigned(x.bits) << 16);
}

GDN_DEVICE float widen(Float16 x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}

/// Rounds two floats to nearest even, into the halves of one register.
template <typename T>
GDN_DEVICE unsigned narrowPair(float low, float high) {
  static_assert(kIsHalf<T>, "T must be a 16-bit float");
  unsigned pair;
  if constexpr (kSame<T, BFloat16>)
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  else
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

/// Of two f16 in each register.
GDN_DEVICE unsigned multiplyPairs(unsigned a, unsigned b) {
  unsigned product;
  asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(product) : "r"(a), "r"(b));
  return product;
}

/// From sm_90 on, ties to even take one instruction, and ties away take four.
GDN_DEVICE float roundToTf32(float x) {
  unsigned bits;
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
#else
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
#endif
  return __uint_as_float(bits);
}

GDN_DEVICE float maxOrNan(float a, float b) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

GDN_DEVICE float minOrNan(float a, float b) {
  float result;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

/// The relative error is about 2^-22, and denormal results are zero.
GDN_DEVICE float approximateExp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

/// The relative error is about (2 + |x|) 2^-23.
GDN_DEVICE float approximateExp(float x) {
  constexpr float kLog2E = 1.44269504f;
  return approximateExp2(x * kLog2E);
}

GDN_DEVICE float approximateReciprocal(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

GDN_DEVICE float approximateRsqrt(float x) {
  float result;
  asm("rsqrt.approx.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

} // namespace gdn
