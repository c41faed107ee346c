//===- Convert.cpp - cvt --------------------------------------------------===//

#include "Instructions/Numerics.h"
#include "Instructions/Opcodes.h"

#include "llvm/Support/MathExtras.h"

namespace gdn::emu {

using types::f32;
using types::f64;

/// Fills the bits of a slot that lie above a narrow integer.
static Slot extendTo32(Decoder &d, Type type, Slot value) {
  auto same = []<class T>(T a) { return a; };
  if (type.getBits() == 8)
    return type.isSigned() ? d.applyAs<int8_t>(same, value)
                           : d.applyAs<uint8_t>(same, value);
  if (type.getBits() == 16)
    return type.isSigned() ? d.applyAs<int16_t>(same, value)
                           : d.applyAs<uint16_t>(same, value);
  return value;
}

static Slot extendTo64(Decoder &d, Type type, Slot value) {
  if (type.getBits() == 64)
    return value;
  value = extendTo32(d, type, value);
  return type.isSigned()
             ? d.apply([](int32_t a) { return int64_t(a); }, value)
             : d.apply([](uint32_t a) { return uint64_t(a); }, value);
}

static int64_t getMinimum(Type type) {
  return type.isSigned() ? llvm::minIntN(type.getBits()) : 0;
}

static uint64_t getMaximum(Type type) {
  return type.isSigned() ? llvm::maxIntN(type.getBits())
                         : llvm::maxUIntN(type.getBits());
}

static Slot convertIntegerToInteger(Decoder &d, Type to, Type from) {
  Slot value = d.use(1, from);
  if (d.take("sat")) {
    auto clamp = [](uint64_t a, bool isSigned, int64_t min, uint64_t max) {
      return isSigned && int64_t(a) < 0 ? uint64_t(std::max(int64_t(a), min))
                                        : std::min(a, max);
    };
    return d.apply(
        clamp, extendTo64(d, from, value), d.getConstant(from.isSigned()),
        d.getConstant(getMinimum(to)), d.getConstant(getMaximum(to)));
  }
  if (to.getBits() == 64)
    return extendTo64(d, from, value);
  return extendTo32(d, to, extendTo32(d, from, value));
}

static Slot convertIntegerToFloat(Decoder &d, Type to, Type from) {
  d.require(to.count == 1 && (to.isHalf() || to.kind == Type::Float));
  // No integer is subnormal.
  d.take("ftz");
  Rounding rounding = takeRounding(d).value_or(Rounding::Nearest);
  Slot value = extendTo64(d, from, d.use(1, from));
  Type wide = {from.isSigned() ? Type::Signed : Type::Unsigned, 64};
  if (to != f32 || rounding != Rounding::Nearest) {
    value = convertFloat(d, value, wide, to, rounding);
  } else {
    auto round = []<class T>(T a) { return float(a); };
    value = from.isSigned() ? d.applyAs<int64_t>(round, value)
                            : d.applyAs<uint64_t>(round, value);
  }
  return !to.isHalf() && d.take("sat") ? saturate(d, to, value) : value;
}

/// Applies `.rni`, `.rzi`, `.rmi` or `.rpi` to an f32 or f64.
static Slot roundToIntegral(Decoder &d, Type type, Slot value, unsigned mode) {
  auto round = []<class T>(T a, uint8_t mode) {
    switch (Rounding(mode)) {
    case Rounding::Zero:
      return canonicalize(std::trunc(a));
    case Rounding::Down:
      return canonicalize(std::floor(a));
    case Rounding::Up:
      return canonicalize(std::ceil(a));
    default:
      return canonicalize(std::rint(a));
    }
  };
  return d.applyFloat(type, round, value, d.getConstant(mode));
}

static Slot convertFloatToInteger(Decoder &d, Type to, Type from) {
  d.require(from.count == 1);
  // The conversion always saturates.
  d.take("sat");
  Slot value = useFloat(d, 1, from, 0, d.take("ftz") && from == f32);
  value = roundToIntegral(d, from, value,
                          d.expectOneOf({"rni", "rzi", "rmi", "rpi"}));
  auto clamp = []<class T>(T a, int64_t min, uint64_t max, uint64_t forNan) {
    if (std::isnan(a))
      return forNan;
    if (a <= T(min))
      return uint64_t(min);
    if (a >= T(max))
      return max;
    return a < 0 ? uint64_t(int64_t(a)) : uint64_t(a);
  };
  uint64_t forNan = 0;
  if (from == f64 || to.getBits() == 64)
    forNan = to.isSigned() ? getMinimum(to) : getMaximum(to) / 2 + 1;
  return d.applyFloat(from, clamp, value, d.getConstant(getMinimum(to)),
                      d.getConstant(getMaximum(to)), d.getConstant(forNan));
}

static float getLargestFinite(Type type) {
  switch (type.kind) {
  case Type::BFloat:
    return 0x1.fep127F;
  case Type::TensorFloat:
    return 0x1.ffcp127F;
  case Type::E4M3:
    return 448;
  case Type::E5M2:
    return 57344;
  default:
    return 65504;
  }
}

/// Applies `.relu` and `.satfinite` to an f32 that is about to become a `to`.
static Slot limit(Decoder &d, Slot value, Type to, bool rectifies,
                  bool staysFinite) {
  if (rectifies)
    value = rectify(d, value);
  if (!staysFinite)
    return value;
  return d.apply([](float a, float max) { return std::clamp(a, -max, max); },
                 value,
                 d.getConstant(std::bit_cast<uint32_t>(getLargestFinite(to))));
}

static Slot convertToTf32(Decoder &d, Type from) {
  d.require(from == f32);
  unsigned mode = d.expectOneOf({"rna", "rn", "rz"});
  if (mode != 0)
    d.requireArchitecture(90);
  Slot value =
      limit(d, d.use(1, f32), types::tf32, d.take("relu"), d.take("satfinite"));
  auto round = [](float a, uint32_t mode) {
    auto bits = std::bit_cast<uint32_t>(a);
    uint32_t rounded = mode == 0   ? bits + 0x1000
                       : mode == 1 ? shiftRightRounded<13>(bits) << 13
                                   : bits;
    return (std::isnan(a) ? canonicalNan32 : rounded) & ~0x1fffU;
  };
  return d.apply(round, value, d.getConstant(mode));
}

static Slot convertFloatToFloat(Decoder &d, Type to, Type from) {
  d.require(from != types::tf32 && from.count <= to.count &&
            (to.count == 1 || to.elementBits <= 16));
  if (to.elementBits == 8 || from.elementBits == 8)
    d.requireArchitecture(89);
  Type wide = from == f64 ? f64 : f32, element = to.getElement();
  Rounding rounding = takeRounding(d).value_or(Rounding::Nearest);
  std::optional<unsigned> integral = d.takeOneOf({"rni", "rzi", "rmi", "rpi"});
  bool flushes = d.take("ftz"), saturates = d.take("sat");
  bool rectifies = d.take("relu"), staysFinite = d.take("satfinite");
  d.require(!(rectifies || staysFinite) ||
            (wide == f32 && to.elementBits <= 16));

  auto convert = [&](unsigned index) {
    // Of two scalar sources, the first goes to the high half.
    bool isPacked = from.count == to.count;
    Slot value = useFloat(d, isPacked ? 1 : 2 - index, from,
                          isPacked ? index : 0, flushes && from == f32);
    if (integral)
      value = roundToIntegral(d, wide, value, *integral);
    if (saturates)
      value = saturate(d, wide, value);
    value = limit(d, value, element, rectifies, staysFinite);
    value = convertFloat(d, value, wide, element, rounding);
    return flushes && to == f32 ? flushToZero(d, f32, value) : value;
  };
  Slot result = convert(0);
  return to.count == 2 ? d.pack(result, convert(1), to.elementBits) : result;
}

static void decodeCvt(Decoder &d) {
  Type to = d.takeType(), from = d.takeType();
  if (to == types::pred || from == types::pred)
    return d.refuse();
  Slot result = 0;
  if (to == types::tf32)
    result = convertToTf32(d, from);
  else if (from.isFloat())
    result = to.isFloat() ? convertFloatToFloat(d, to, from)
                          : convertFloatToInteger(d, to, from);
  else
    result = to.isFloat() ? convertIntegerToFloat(d, to, from)
                          : convertIntegerToInteger(d, to, from);
  d.define(0, to, result);
}

llvm::ArrayRef<Opcode> getConvertOpcodes() {
  static constexpr Opcode opcodes[] = {{"cvt", decodeCvt}};
  return opcodes;
}

} // namespace gdn::emu
