// Sums of a chunk's gates, one for each channel, over ranges of its tokens.
//
// They are products with matrices of zeros and ones. All terms have one sign,
// so unlike the difference of two running sums they lose nothing.

#ifndef GDN_CONVERSION_GDNTOTILE_DECAYS_GATESUMS_H
#define GDN_CONVERSION_GDNTOTILE_DECAYS_GATESUMS_H

#include "Builder/Narrowed.h"
#include "Builder/Tags.h"

#include <numbers>

namespace gdn::build {

/// exp(-100) resets any state, and 64 such gates still add up exactly.
inline constexpr double kLowestGate = -100;

/// For each token i, the tokens from the lesser of `one[i]` and `other[i]` to
/// before the greater.
struct TokenRanges {
  /// Whether the token of a column is in the range of a row's.
  Tile getMask() const {
    Builder &builder = one.getBuilder();
    Tile token = columns(iota(builder, one.getShape()[0]));
    Tile beforeOne = token < rows(one), beforeOther = token < rows(other);
    return {builder, mlir::arith::XOrIOp::create(builder, beforeOne.getValue(),
                                                 beforeOther.getValue())};
  }
  Tile getOnes(mlir::Type type) const {
    return select(getMask(), filled(one.getBuilder(), {}, type, 1.0), 0.0);
  }

  Tile one, other;
};

class GateSums {
public:
  /// `gates` is [C, K], and has a floor, since zero times -inf is NaN. To round
  /// them is to change each by 2^-12 of itself, and so no decay by over 1e-4.
  /// Unless set aside, they would hold registers through a loop over ranges.
  GateSums(Tile gates, bool rounded)
      : rounded(rounded),
        gates(rounded ? setAside((gates * std::numbers::log2e)
                                     .to(gates.getBuilder().getF16Type()))
                      : gates) {}

  /// Row i is the exponential of the sum over i's range.
  Tile getDecays(const TokenRanges &ranges) const {
    Tile sums = dot(ranges.getOnes(gates.getElementType()), gates);
    return rounded ? exp2(sums) : exp(sums);
  }

  /// Adds to `total`, which may be absent, the gates' gradient through those
  /// decays. `paths` is the decays times their gradient.
  Tile differentiate(const TokenRanges &ranges, Tile paths, Tile total) const {
    // Where keys repeat, neighbouring paths cancel.
    Precision precision(getGradientType(), 2);
    return dotTerms(ranges.getOnes(precision.type).t(), split(paths, precision),
                    total);
  }

  /// Gradients under strong decay need the range of bf16.
  mlir::Type getGradientType() const {
    Builder &builder = gates.getBuilder();
    return rounded ? mlir::Type(builder.getBF16Type()) : builder.getF32Type();
  }

private:
  bool rounded;
  Tile gates;
};

/// tile.decayed_dot, and its gradients: those of `lhs`, `rhs` and `gates`.
Tiles decayedDot(llvm::ArrayRef<Tile> lhs, Tile rhs, Tile gates, bool rounded);
Tiles decayedDotBackward(llvm::ArrayRef<Tile> lhs, Tile rhs, Tile gates,
                         llvm::ArrayRef<Tile> dProducts, bool rounded);

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_DECAYS_GATESUMS_H
