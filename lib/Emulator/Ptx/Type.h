//===- Type.h - PTX's types and state spaces ------------------------------===//

#ifndef GDN_LIB_EMULATOR_PTX_TYPE_H
#define GDN_LIB_EMULATOR_PTX_TYPE_H

#include "llvm/ADT/StringRef.h"

#include <cstdint>
#include <optional>

namespace gdn::emu {

enum class Space : uint8_t {
  Generic,
  Register,
  Global,
  Shared,
  Local,
  Const,
  Param,
};

/// Parses a name without its dot, such as "shared::cta".
std::optional<Space> parseSpace(llvm::StringRef name);

struct Type {
  enum Kind : uint8_t {
    Pred,
    Bits,
    Unsigned,
    Signed,
    Float,
    BFloat,
    TensorFloat,
    E4M3,
    E5M2,
  };

  /// Parses a name without its dot, such as "bf16x2".
  static std::optional<Type> parse(llvm::StringRef name);

  /// To and from an integer, which a step can take as a constant.
  uint32_t pack() const { return kind | elementBits << 8 | count << 16; }
  static Type unpack(uint32_t bits) {
    return {Kind(bits), uint8_t(bits >> 8), uint8_t(bits >> 16)};
  }

  unsigned getBits() const { return elementBits * count; }
  unsigned getBytes() const { return getBits() / 8; }
  Type getElement() const { return {kind, elementBits}; }
  bool isInteger() const { return kind >= Bits && kind <= Signed; }
  bool isSigned() const { return kind == Signed; }
  bool isFloat() const { return kind >= Float; }
  /// f16 or bf16, alone or in pairs.
  bool isHalf() const { return isFloat() && elementBits == 16; }
  bool operator==(const Type &) const = default;

  Kind kind = Bits;
  uint8_t elementBits = 32;
  /// 2 for packed types.
  uint8_t count = 1;
};

namespace types {
inline constexpr Type pred = {Type::Pred, 1};
inline constexpr Type b16 = {Type::Bits, 16};
inline constexpr Type b32 = {Type::Bits, 32};
inline constexpr Type b64 = {Type::Bits, 64};
inline constexpr Type s32 = {Type::Signed, 32};
inline constexpr Type f16 = {Type::Float, 16};
inline constexpr Type bf16 = {Type::BFloat, 16};
inline constexpr Type tf32 = {Type::TensorFloat, 32};
inline constexpr Type f32 = {Type::Float, 32};
inline constexpr Type f64 = {Type::Float, 64};
} // namespace types

} // namespace gdn::emu

#endif // GDN_LIB_EMULATOR_PTX_TYPE_H
