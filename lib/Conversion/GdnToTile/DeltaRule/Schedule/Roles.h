// The warp roles of the delta rule. Untagged ops go to a kernel's first role,
// and the back end derives all else. The numbers of registers are those with
// which ptxas 12.9 and 13.0 spill least.

#ifndef GDN_CONVERSION_GDNTOTILE_DELTARULE_SCHEDULE_ROLES_H
#define GDN_CONVERSION_GDNTOTILE_DELTARULE_SCHEDULE_ROLES_H

#include "Builder/Tags.h"

namespace gdn::build {

/// Holds the state or its gradient, and runs the five serial products.
inline constexpr llvm::StringLiteral kStateRole = "state";
/// Finds a walk's factors, a chunk ahead.
inline constexpr llvm::StringLiteral kAuxRole = "aux";
/// These hold the gradients' [C, K] and [C, C] matrices.
inline constexpr llvm::StringLiteral kKeysRole = "keys", kPairsRole = "pairs";
/// Loads all but q and k, whose buffers are the last to come free.
inline constexpr llvm::StringLiteral kValuesRole = "values";
/// Loads and activates the gates, and sums them up.
inline constexpr llvm::StringLiteral kGatesRole = "gates";

/// For a walk with so many `rows` of the state, whose warps may have to rescale
/// their operands. Roles of one warp give up their registers to the others. The
/// backward's `light` walks give no output, but record T.
inline llvm::SmallVector<tile::Role> getWalkRoles(int64_t rows, bool rescales,
                                                  bool light) {
  struct Registers {
    int64_t state, aux, few;
  };
  constexpr Registers kOneGroup{232, 232, 40}, kTwoGroups{176, 128, 32},
      kTwoThatRescale{184, 112, 32}, kTwoLight{168, 136, 40};
  auto [state, aux, few] = rows <= 64 ? kOneGroup
                           : rescales ? kTwoThatRescale
                           : light    ? kTwoLight
                                      : kTwoGroups;
  return {{kStateRole, rows / 16, state},
          {kAuxRole, 4, aux},
          {tile::kLoadRole, 1, few},
          {tile::kStoreRole, 1, few},
          {kGatesRole, 1, few}};
}

/// For the reverse walk that also differentiates its chunks.
inline constexpr tile::Role kGradientRoles[] = {
    {kStateRole, 4, 232},     {kKeysRole, 4, 120},  {kPairsRole, 4, 128},
    {tile::kLoadRole, 1, 32}, {kValuesRole, 1, 32}, {kGatesRole, 1, 32},
    {tile::kStoreRole, 1, 32}};

/// Gives ops to the role `name`, if the kernel has one.
struct RoleScope : TagScope {
  RoleScope(Builder &builder, llvm::StringRef name)
      : TagScope(builder, tile::kRoleAttr, tile::takesRole) {
    for (const tile::Role &role : tile::getRoles(getKernel(builder)))
      if (role.name == name)
        tag = builder.getStringAttr(name);
  }
};

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_DELTARULE_SCHEDULE_ROLES_H
