// MLIR's arith and math ops, under their own names, on scalars and on tiles.

#pragma once

#include "registers.cuh"

namespace gdn {

/// 0 for a scalar.
template <typename T>
constexpr int kCount = 0;
template <typename T, int N>
constexpr int kCount<Regs<T, N>> = N;

template <typename T>
__forceinline__ auto getElement(const T &x, int i) {
  if constexpr (kCount<T> == 0)
    return x;
  else
    return x.get(i);
}

template <typename Function, typename... Operands>
__forceinline__ auto each(Function function, const Operands &...operands) {
  constexpr int kElements = (kCount<Operands> | ...);
  if constexpr (kElements == 0) {
    return function(operands...);
  } else {
    Regs<decltype(function(getElement(operands, 0)...)), kElements> result;
#pragma unroll
    for (int i = 0; i < kElements; ++i)
      result.set(i, function(getElement(operands, i)...));
    return result;
  }
}

#define GDN_OP(name, parameters, result)                                       \
  template <typename To = void, typename... Operands>                          \
  __forceinline__ auto name(const Operands &...operands) {                     \
    return each([] parameters { return result; }, operands...);                \
  }
#define GDN_FLOAT_OP(name, result) GDN_OP(name, (float a, float b), result)
#define GDN_INTEGER_OP(name, result)                                           \
  GDN_OP(name, (auto a, auto b), decltype(a)(result))
#define GDN_COMPARISON(name, op)                                               \
  GDN_OP(cmpi_s##name, (auto a, auto b), a op b)                               \
  GDN_OP(cmpi_u##name, (auto a, auto b), toUnsigned(a) op toUnsigned(b))       \
  GDN_FLOAT_OP(cmpf_o##name, a op b)                                           \
  GDN_FLOAT_OP(cmpf_u##name, a op b || a != a || b != b)

namespace arith {

GDN_FLOAT_OP(addf, a + b)
GDN_FLOAT_OP(subf, a - b)
GDN_FLOAT_OP(mulf, (a * b))
GDN_FLOAT_OP(divf, a / b)
GDN_FLOAT_OP(divf_afn, (a * approximateReciprocal(b)))
GDN_FLOAT_OP(maximumf, maxOrNan(a, b))
GDN_FLOAT_OP(minimumf, minOrNan(a, b))
GDN_OP(negf, (float a), -a)

GDN_INTEGER_OP(addi, toUnsigned(a) + b)
GDN_INTEGER_OP(subi, toUnsigned(a) - b)
GDN_INTEGER_OP(muli, toUnsigned(a) * b)
GDN_INTEGER_OP(divsi, a / b)
GDN_INTEGER_OP(remsi, a % b)
GDN_INTEGER_OP(andi, (a & b))
GDN_INTEGER_OP(ori, a | b)
GDN_INTEGER_OP(xori, a ^ b)
GDN_INTEGER_OP(shli, toUnsigned(a) << b)
GDN_INTEGER_OP(shrsi, a >> b)
GDN_INTEGER_OP(shrui, toUnsigned(a) >> b)
GDN_INTEGER_OP(minsi, a < b ? a : b)
GDN_INTEGER_OP(maxsi, a < b ? b : a)

GDN_COMPARISON(lt, <)
GDN_COMPARISON(le, <=)
GDN_COMPARISON(gt, >)
GDN_COMPARISON(ge, >=)
GDN_OP(cmpi_eq, (auto a, auto b), a == b)
GDN_OP(cmpi_ne, (auto a, auto b), a != b)
GDN_FLOAT_OP(cmpf_oeq, a == b)
GDN_FLOAT_OP(cmpf_une, a != b)
GDN_FLOAT_OP(cmpf_one, a < b || b < a)
GDN_FLOAT_OP(cmpf_ueq, !(a < b || b < a))
GDN_FLOAT_OP(cmpf_ord, a == a && b == b)
GDN_FLOAT_OP(cmpf_uno, a != a || b != b)
GDN_FLOAT_OP(cmpf_true, true)
GDN_FLOAT_OP(cmpf_false, false)
GDN_OP(select, (bool condition, auto a, auto b), condition ? a : b)

GDN_OP(extf, (auto a), widen(a))
GDN_OP(sitofp, (auto a), To(a))
GDN_OP(extsi, (auto a), To(a))
GDN_OP(extui, (auto a), To(toUnsigned(a)))
GDN_OP(trunci, (auto a), To(a))
GDN_OP(index_cast, (auto a), To(a))
GDN_OP(bitcast, (auto a), reinterpret<To>(a))

template <typename To>
__forceinline__ To truncf(float x) {
  return {static_cast<unsigned short>(narrowPair<To>(x, 0.0f))};
}

template <typename To, int N>
__forceinline__ Regs<To, N> truncf(const Regs<float, N> &x) {
  Regs<To, N> result;
  if constexpr (N == 1) {
    result.set(0, truncf<To>(x.get(0)));
  } else {
#pragma unroll
    for (int i = 0; i < N; i += 2)
      result.pairs[i / 2] = narrowPair<To>(x.get(i), x.get(i + 1));
  }
  return result;
}

} // namespace arith

namespace math {

GDN_OP(absf, (float a), fabsf(a))
GDN_OP(exp, (float a), approximateExp(a))
GDN_OP(log1p, (float a), log1pf(a))
GDN_OP(rsqrt, (float a), approximateRsqrt(a))
GDN_OP(fma, (float a, float b, float c), fmaf(a, b, c))
GDN_OP(ctlz, (auto a), decltype(a)(sizeof(a) == 8 ? __clzll(a) : __clz(a)))

} // namespace math

#undef GDN_COMPARISON
#undef GDN_INTEGER_OP
#undef GDN_FLOAT_OP
#undef GDN_OP

} // namespace gdn
