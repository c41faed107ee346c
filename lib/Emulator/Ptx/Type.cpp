//===- Type.cpp - PTX's types and state spaces ----------------------------===//

#include "Ptx/Type.h"

#include <string_view>
#include <utility>

namespace gdn::emu {

template <typename T, size_t N>
static std::optional<T> lookUp(const std::pair<std::string_view, T> (&table)[N],
                               std::string_view name) {
  for (const auto &[key, value] : table)
    if (key == name)
      return value;
  return std::nullopt;
}

std::optional<Space> parseSpace(llvm::StringRef name) {
  static constexpr std::pair<std::string_view, Space> spaces[] = {
      {"reg", Space::Register},     {"global", Space::Global},
      {"shared", Space::Shared},    {"shared::cta", Space::Shared},
      {"local", Space::Local},      {"const", Space::Const},
      {"param", Space::Param},      {"param::entry", Space::Param},
      {"param::func", Space::Param}};
  return lookUp(spaces, name);
}

std::optional<Type> Type::parse(llvm::StringRef name) {
  static constexpr std::pair<std::string_view, Type> all[] = {
      {"pred", {Pred, 1}},         {"b8", {Bits, 8}},
      {"b16", {Bits, 16}},         {"b32", {Bits, 32}},
      {"b64", {Bits, 64}},         {"u8", {Unsigned, 8}},
      {"u16", {Unsigned, 16}},     {"u32", {Unsigned, 32}},
      {"u64", {Unsigned, 64}},     {"s8", {Signed, 8}},
      {"s16", {Signed, 16}},       {"s32", {Signed, 32}},
      {"s64", {Signed, 64}},       {"f16", {Float, 16}},
      {"f32", {Float, 32}},        {"f64", {Float, 64}},
      {"bf16", {BFloat, 16}},      {"tf32", {TensorFloat, 32}},
      {"f16x2", {Float, 16, 2}},   {"f32x2", {Float, 32, 2}},
      {"bf16x2", {BFloat, 16, 2}}, {"e4m3x2", {E4M3, 8, 2}},
      {"e5m2x2", {E5M2, 8, 2}}};
  return lookUp(all, name);
}

} // namespace gdn::emu
