//===- Numerics.h - Float formats, rounding and flushing ------------------===//
//
// The common conversions are branch-free bit arithmetic, so that loops over
// lanes vectorise. The rest go through `llvm::APFloat`.
//
//===----------------------------------------------------------------------===//

#ifndef GDN_LIB_EMULATOR_INSTRUCTIONS_NUMERICS_H
#define GDN_LIB_EMULATOR_INSTRUCTIONS_NUMERICS_H

#include "Decode/Decoder.h"

#include <cmath>

namespace gdn::emu {

enum class Rounding : uint8_t { Nearest, Zero, Down, Up };

/// GPUs give this one NaN, whatever payload went in.
inline constexpr uint32_t canonicalNan32 = 0x7fffffff;
inline constexpr uint16_t canonicalNan16 = 0x7fff;

inline float canonicalize(float value) {
  return std::isnan(value) ? std::bit_cast<float>(canonicalNan32) : value;
}
inline double canonicalize(double value) { return value; }

template <typename T>
T flushSubnormal(T value) {
  return std::abs(value) < std::numeric_limits<T>::min()
             ? std::copysign(T(0), value)
             : value;
}

/// `max` or `min`. Unlike in a comparison, -0 is less than +0.
template <bool IsMax, typename T>
T chooseExtreme(T a, T b, bool keepsNan) {
  if (std::isnan(a) || std::isnan(b))
    return canonicalize(std::isnan(a) == keepsNan ? a : b);
  bool isLess = a < b || (a == b && std::signbit(a));
  return isLess == IsMax ? b : a;
}

inline float widenBf16(uint16_t bits) {
  return std::bit_cast<float>(uint32_t(bits) << 16);
}

inline float widenF16(uint16_t bits) {
  uint32_t magnitude = bits & 0x7fffU;
  // Moves the exponent's bias from 15 to 127, and its maximum from 31 to 255.
  uint32_t rebias = (magnitude >= 0x7c00 ? 255U - 31 : 127U - 15) << 23;
  uint32_t wide =
      magnitude < 0x400
          ? std::bit_cast<uint32_t>(float(int32_t(magnitude)) * 0x1p-24F)
          : (magnitude << 13) + rebias;
  return std::bit_cast<float>(wide | (bits & 0x8000U) << 16);
}

/// Drops the low `Count` bits, rounding to nearest and ties to even.
template <unsigned Count>
uint32_t shiftRightRounded(uint32_t bits) {
  return (bits + (1U << (Count - 1)) - 1 + (bits >> Count & 1)) >> Count;
}

inline uint32_t roundToBf16(float value) {
  return std::isnan(value)
             ? canonicalNan16
             : shiftRightRounded<16>(std::bit_cast<uint32_t>(value));
}

inline uint32_t roundToF16(float value) {
  float magnitude = std::abs(value);
  // Beside 0.5, the last bit of an f32 is worth that of a subnormal f16.
  uint32_t subnormal =
      std::bit_cast<uint32_t>(magnitude + 0.5F) - std::bit_cast<uint32_t>(0.5F);
  uint32_t normal = shiftRightRounded<13>(std::bit_cast<uint32_t>(magnitude) -
                                          ((127U - 15) << 23));
  uint32_t bits = magnitude < 0x1p-14F ? subnormal : std::min(normal, 0x7c00U);
  uint32_t sign = std::bit_cast<uint32_t>(value) >> 16 & 0x8000;
  return std::isnan(value) ? canonicalNan16 : bits | sign;
}

/// Correctly rounded, between any float types but tf32, or from a 64-bit
/// integer.
uint64_t convertSlowly(uint64_t bits, Type from, Type to, Rounding rounding);

/// `a * b + c` in f16 or bf16 with a single rounding.
uint16_t fuseSlowly(uint16_t a, uint16_t b, uint16_t c, Type type);

// Steps that several families share.

/// Takes `.rn`, `.rz`, `.rm` or `.rp`.
std::optional<Rounding> takeRounding(Decoder &d);
/// `.ftz` on one element.
Slot flushToZero(Decoder &d, Type type, Slot value);
/// `.sat` on an f32 or f64: clamps to [0, 1], with NaN as 0.
Slot saturate(Decoder &d, Type type, Slot value);
/// `.relu` on an f32.
Slot rectify(Decoder &d, Slot value);
/// Converts a float element, or a 64-bit integer, to a float type.
Slot convertFloat(Decoder &d, Slot value, Type from, Type to,
                  Rounding rounding = Rounding::Nearest);
/// Element `index` of `operand` as an f32, or as an f64 if it is one.
Slot useFloat(Decoder &d, unsigned operand, Type type, unsigned index,
              bool flushes);

} // namespace gdn::emu

#endif // GDN_LIB_EMULATOR_INSTRUCTIONS_NUMERICS_H
