// MLIR's arith and math ops, under their own names. On scalars they return the
// result; on tiles they write it to their first argument.

#pragma once

#include "registers.cuh"

// A formula gives element I, of the type To, from the operands a, b and c. It
// is expanded in place, since a call for each element would be slow to compile.
#define GDN_OP(name, formula)                                                  \
  template <typename To, typename A, typename B = A, typename C = A, int... I> \
  GDN_DEVICE void name##Each(Sequence<I...>, To *result, const A *a,           \
                             const B *b = nullptr, const C *c = nullptr) {     \
    ((result[I] = (formula)), ...);                                            \
  }                                                                            \
  template <typename To, int N, typename... T>                                 \
  GDN_DEVICE void name(Regs<To, N> &result, const Regs<T, N> &...operands) {   \
    name##Each(UpTo<N>(), result, operands...);                                \
  }                                                                            \
  template <typename To, typename... T>                                        \
  GDN_DEVICE To name(T... operands) {                                          \
    To result;                                                                 \
    name##Each(UpTo<1>(), &result, &operands...);                              \
    return result;                                                             \
  }
#define GDN_COMPARISON(name, op)                                               \
  GDN_OP(cmpi_s##name, a[I] op b[I])                                           \
  GDN_OP(cmpi_u##name, toUnsigned(a[I]) op toUnsigned(b[I]))                   \
  GDN_OP(cmpf_o##name, a[I] op b[I])                                           \
  GDN_OP(cmpf_u##name, a[I] op b[I] || a[I] != a[I] || b[I] != b[I])

namespace gdn::arith {

GDN_OP(addf, a[I] + b[I])
GDN_OP(subf, a[I] - b[I])
GDN_OP(mulf, a[I] * b[I])
GDN_OP(divf, a[I] / b[I])
GDN_OP(divf_afn, a[I] * approximateReciprocal(b[I]))
GDN_OP(maximumf, maxOrNan(a[I], b[I]))
GDN_OP(minimumf, minOrNan(a[I], b[I]))
GDN_OP(negf, -a[I])

GDN_OP(addi, toUnsigned(a[I]) + b[I])
GDN_OP(subi, toUnsigned(a[I]) - b[I])
GDN_OP(muli, toUnsigned(a[I]) * b[I])
GDN_OP(divsi, a[I] / b[I])
GDN_OP(remsi, a[I] % b[I])
GDN_OP(andi, a[I] & b[I])
GDN_OP(ori, a[I] | b[I])
GDN_OP(xori, a[I] ^ b[I])
GDN_OP(shli, toUnsigned(a[I]) << b[I])
GDN_OP(shrsi, a[I] >> b[I])
GDN_OP(shrui, toUnsigned(a[I]) >> b[I])
GDN_OP(minsi, min(a[I], b[I]))
GDN_OP(maxsi, max(a[I], b[I]))

GDN_COMPARISON(lt, <)
GDN_COMPARISON(le, <=)
GDN_COMPARISON(gt, >)
GDN_COMPARISON(ge, >=)
GDN_OP(cmpi_eq, a[I] == b[I])
GDN_OP(cmpi_ne, a[I] != b[I])
GDN_OP(cmpf_oeq, a[I] == b[I])
GDN_OP(cmpf_une, a[I] != b[I])
GDN_OP(cmpf_one, a[I] < b[I] || b[I] < a[I])
GDN_OP(cmpf_ueq, !(a[I] < b[I] || b[I] < a[I]))
GDN_OP(cmpf_ord, a[I] == a[I] && b[I] == b[I])
GDN_OP(cmpf_uno, a[I] != a[I] || b[I] != b[I])
GDN_OP(cmpf_true, true)
GDN_OP(cmpf_false, false)
GDN_OP(select, choose(a[I], b[I], c[I]))

GDN_OP(extf, widen(a[I]))
GDN_OP(sitofp, To(a[I]))
GDN_OP(extsi, To(a[I]))
GDN_OP(extui, To(toUnsigned(a[I])))
GDN_OP(trunci, To(a[I]))
GDN_OP(index_cast, To(a[I]))
GDN_OP(bitcast, reinterpret<To>(a[I]))

template <typename T, int N>
GDN_DEVICE void select(Regs<T, N> &result, bool condition, const Regs<T, N> &a,
                       const Regs<T, N> &b) {
  Regs<bool, N> conditions;
  splat(conditions, condition);
  select(result, conditions, a, b);
}

/// Two instructions for a pair, where its elements alone would take three.
template <int... I>
GDN_DEVICE void extfPairs(float *result, const unsigned *pairs,
                          Sequence<I...>) {
  ((result[2 * I] = __uint_as_float(pairs[I] << 16),
    result[2 * I + 1] = __uint_as_float(pairs[I] & 0xffff0000)),
   ...);
}

template <int N>
GDN_DEVICE void extf(Regs<float, N> &result, const Regs<BFloat16, N> &x) {
  if constexpr (N == 1)
    result[0] = widen(x[0]);
  else
    extfPairs(result, asPairs(x), UpTo<N / 2>());
}

template <typename To>
GDN_DEVICE To truncf(float x) {
  return {static_cast<unsigned short>(narrowPair<To>(x, 0.0f))};
}

template <typename To, int... I>
GDN_DEVICE void truncfPairs(unsigned *pairs, const float *x, Sequence<I...>) {
  ((pairs[I] = narrowPair<To>(x[2 * I], x[2 * I + 1])), ...);
}

template <typename To, int N>
GDN_DEVICE void truncf(Regs<To, N> &result, const Regs<float, N> &x) {
  if constexpr (N == 1)
    result[0] = truncf<To>(x[0]);
  else
    truncfPairs<To>(asPairs(result), x, UpTo<N / 2>());
}

template <int... I>
GDN_DEVICE void mulfPairs(unsigned *result, const unsigned *a,
                          const unsigned *b, Sequence<I...>) {
  ((result[I] = multiplyPairs(a[I], b[I])), ...);
}

template <int N>
GDN_DEVICE void mulfPairs(Regs<Float16, N> &result, const Regs<Float16, N> &a,
                          const Regs<Float16, N> &b) {
  mulfPairs(asPairs(result), asPairs(a), asPairs(b), UpTo<N / 2>());
}

/// No op of arith's, but what tensor cores need of f32 operands.
GDN_OP(tf32, roundToTf32(a[I]))

} // namespace gdn::arith

namespace gdn::math {

GDN_OP(absf, fabsf(a[I]))
GDN_OP(exp, approximateExp(a[I]))
GDN_OP(exp2, approximateExp2(a[I]))
GDN_OP(log1p, log1pf(a[I]))
GDN_OP(rsqrt, approximateRsqrt(a[I]))
GDN_OP(fma, fmaf(a[I], b[I], c[I]))
GDN_OP(ctlz, sizeof(A) == 8 ? __clzll(a[I]) : __clz(a[I]))

} // namespace gdn::math

#undef GDN_COMPARISON
#undef GDN_OP
