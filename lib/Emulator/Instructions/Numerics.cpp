//===- Numerics.cpp - Float formats, rounding and flushing ----------------===//

#include "Instructions/Numerics.h"

#include "llvm/ADT/APFloat.h"

namespace gdn::emu {

using llvm::APFloat;
using llvm::APInt;

static const llvm::fltSemantics &getSemantics(Type type) {
  switch (type.kind) {
  case Type::BFloat:
    return APFloat::BFloat();
  case Type::E4M3:
    return APFloat::Float8E4M3FN();
  case Type::E5M2:
    return APFloat::Float8E5M2();
  default:
    return type == types::f16   ? APFloat::IEEEhalf()
           : type == types::f64 ? APFloat::IEEEdouble()
                                : APFloat::IEEEsingle();
  }
}

static APFloat toAPFloat(uint64_t bits, Type type) {
  return {getSemantics(type), APInt(64, bits).trunc(type.getBits())};
}

static uint64_t toBits(const APFloat &value, Type type) {
  if (value.isNaN() && type != types::f64)
    return (uint64_t(1) << (type.getBits() - 1)) - 1;
  return value.bitcastToAPInt().getZExtValue();
}

uint64_t convertSlowly(uint64_t bits, Type from, Type to, Rounding rounding) {
  static constexpr llvm::RoundingMode modes[] = {
      APFloat::rmNearestTiesToEven, APFloat::rmTowardZero,
      APFloat::rmTowardNegative, APFloat::rmTowardPositive};
  llvm::RoundingMode mode = modes[unsigned(rounding)];
  if (from.isInteger()) {
    APFloat value(getSemantics(to));
    value.convertFromAPInt(APInt(64, bits), from.isSigned(), mode);
    return toBits(value, to);
  }
  APFloat value = toAPFloat(bits, from);
  bool losesInfo = false;
  value.convert(getSemantics(to), mode, &losesInfo);
  return toBits(value, to);
}

uint16_t fuseSlowly(uint16_t a, uint16_t b, uint16_t c, Type type) {
  APFloat value = toAPFloat(a, type);
  value.fusedMultiplyAdd(toAPFloat(b, type), toAPFloat(c, type),
                         APFloat::rmNearestTiesToEven);
  return toBits(value, type);
}

std::optional<Rounding> takeRounding(Decoder &d) {
  if (std::optional<unsigned> mode = d.takeOneOf({"rn", "rz", "rm", "rp"}))
    return Rounding(*mode);
  return std::nullopt;
}

Slot flushToZero(Decoder &d, Type type, Slot value) {
  if (!type.isHalf())
    return d.applyFloat(
        type, []<class T>(T a) { return flushSubnormal(a); }, value);
  return d.apply(
      [](uint32_t a, uint32_t exponent) {
        return a & exponent ? a : a & 0x8000;
      },
      value, d.getConstant(type.kind == Type::BFloat ? 0x7f80 : 0x7c00));
}

Slot saturate(Decoder &d, Type type, Slot value) {
  return d.applyFloat(
      type, []<class T>(T a) { return a > 0 ? std::min(a, T(1)) : T(0); },
      value);
}

Slot rectify(Decoder &d, Slot value) {
  return d.apply([](float a) { return a <= 0 ? 0.0F : a; }, value);
}

Slot convertFloat(Decoder &d, Slot value, Type from, Type to,
                  Rounding rounding) {
  using namespace types;
  if (from == to)
    return value;
  if (from == bf16 && to == f32)
    return d.apply([](uint16_t a) { return widenBf16(a); }, value);
  if (from == f16 && to == f32)
    return d.apply([](uint16_t a) { return canonicalize(widenF16(a)); }, value);
  if (from == f32 && to == f64)
    return d.apply([](float a) { return double(a); }, value);
  if (rounding == Rounding::Nearest) {
    if (from == f32 && to == bf16)
      return d.apply([](float a) { return roundToBf16(a); }, value);
    if (from == f32 && to == f16)
      return d.apply([](float a) { return roundToF16(a); }, value);
    if (from == f64 && to == f32)
      return d.apply([](double a) { return canonicalize(float(a)); }, value);
  }
  auto convert = []<class T>(T a, uint32_t from, uint32_t to, uint8_t mode) {
    return convertSlowly(a, Type::unpack(from), Type::unpack(to),
                         Rounding(mode));
  };
  return d.applyBits(from, convert, value, d.getConstant(from.pack()),
                     d.getConstant(to.pack()),
                     d.getConstant(uint8_t(rounding)));
}

Slot useFloat(Decoder &d, unsigned operand, Type type, unsigned index,
              bool flushes) {
  Type element = type.getElement();
  Slot value = d.extract(d.use(operand, type), index, type.elementBits);
  if (flushes)
    value = flushToZero(d, element, value);
  return type == types::f64 ? value
                            : convertFloat(d, value, element, types::f32);
}

} // namespace gdn::emu
