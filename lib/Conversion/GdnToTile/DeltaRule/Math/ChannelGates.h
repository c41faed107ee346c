// The formulas that differ if each key channel has its own gate, which is Kimi
// Delta Attention. The names are those of Stages.h, but c, y and r are [C, K].
//
//   pairs(X)[i, j] = sum over d of X[i, d] K[j, d] exp(c[i, d] - c[j, d])
//
// takes the place of G * X K^T. No decay can be taken out of a sum over
// channels, so Q and K meet the state as Q * y, K * y and K * r. With those
// operands the walks are the same.
//
// The gradients have rows for tokens, Q and K with their scales, and
// B = diag(beta) K. Primes mark what comes through pairs(Q) and pairs(B), whose
// own gradients are dO U^T and -strict_lower(W U^T).
//
//   dQ = dQ' + y * dO Z            dB = dB' - y * W Z
//   dK = dK' + r * U dZ + diag(beta) dB
//   dbeta = rowsum(W * V) + rowsum(K * dB)
//
// As in Gradients.h, dg[t] adds only the paths that cross token t.

#ifndef GDN_CONVERSION_GDNTOTILE_DELTARULE_MATH_CHANNELGATES_H
#define GDN_CONVERSION_GDNTOTILE_DELTARULE_MATH_CHANNELGATES_H

#include "DeltaRule/Math/Gradients.h"

namespace gdn::build {

/// `gates.g` is [C, K].
Factors factorizeByChannel(const Keys &keys, const RowScales &scales,
                           const Gates &gates, const Precisions &precisions);

/// Carries sums through `add` over slices that cover V, and returns them.
using ValueSum = llvm::function_ref<Tiles(
    llvm::ArrayRef<Tile> zeros,
    llvm::function_ref<Tiles(const ValueSlice &, Tiles)> add)>;

/// Those of q and k lack `differentiateNorm`.
struct ChannelGradients {
  Keys keys;
  Gates gates;
};

ChannelGradients differentiateByChannel(const Keys &keys,
                                        const RowScales &scales,
                                        const Gates &gates,
                                        ValueSum sumOverValues);

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_DELTARULE_MATH_CHANNELGATES_H
