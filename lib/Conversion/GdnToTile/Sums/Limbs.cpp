// Every finite f32 is a whole number of units of 2^-149, below 2^277. A total
// is kept as nine signed limbs, of which limb k counts 2^(32 k) units. A leaf
// adds less than 2^32 to each, so carries can wait until the total is rounded.
//
// Floats are taken apart and put together as bits, because a target's float
// arithmetic may treat denormals as zero.

#include "Sums/Limbs.h"

#include "Algorithms.h"

using namespace mlir;

namespace gdn::build {
namespace {

constexpr int64_t kLimbBits = 32, kLimbMask = (int64_t(1) << kLimbBits) - 1;
constexpr int64_t kFiniteLimbs = 9;
/// Two more limbs count the infinities of each sign. A NaN counts as one of
/// each, which has the same sum.
constexpr int64_t kPlusInfinities = kFiniteLimbs;
constexpr int64_t kMinusInfinities = kFiniteLimbs + 1;
static_assert(kLimbCount == kFiniteLimbs + 2);

// The fields of an f32.
constexpr int64_t kFractionBits = 23, kSignBit = int64_t(1) << 31;
constexpr int64_t kInfinity = 0x7f800000, kNan = 0x7fc00000;

/// A total is rounded from its leading 64 bits, of which an f32 drops these.
constexpr int64_t kDroppedBits = 64 - (kFractionBits + 1);

/// The sums that one program of `gdn.round_limbs` takes.
constexpr int64_t kSliceSize = 64;

/// 1 where `condition` holds and 0 elsewhere, in i64.
Tile count(Tile condition) {
  Builder &builder = condition.getBuilder();
  return select(condition, filled(builder, {}, builder.getI64Type(), 1), 0);
}

/// x / 2^32, rounded down.
Tile getCarry(Tile x) {
  Builder &builder = x.getBuilder();
  Tile bits = filled(builder, x.getShape(), x.getElementType(), kLimbBits);
  return {builder,
          arith::ShRSIOp::create(builder, x.getValue(), bits.getValue())};
}

/// A total, cut off where an f32 ends.
class Total {
public:
  explicit Total(ArrayRef<Tile> limbs)
      : hasPlusInfinity(0 < limbs[kPlusInfinities]),
        hasMinusInfinity(0 < limbs[kMinusInfinities]) {
    Tile top = limbs[0];
    for (Tile limb : limbs.slice(1, kFiniteLimbs - 1))
      top = limb + getCarry(top);
    negative = top < 0;
    truncate(getDigits(limbs.take_front(kFiniteLimbs)));
  }

  /// An f32 whose conversion to `element` is the total, correctly rounded.
  Tile roundFor(Type element) const {
    constexpr int64_t kHalf = int64_t(1) << (kDroppedBits - 1);
    // Rounding to nearest twice could make a tie where there is none. So on the
    // way to 16 bits, the last bit only tells whether anything was dropped.
    Tile bits = element.isF32() ? kept + count(kHalf < dropped + (kept & 1))
                                : kept | count(0 < dropped);
    bits = min(bits, kInfinity);
    bits = select(negative, kSignBit | bits, bits);
    bits = select(hasMinusInfinity, kSignBit | kInfinity, bits);
    bits = select(hasPlusInfinity, kInfinity, bits);
    bits = select(hasPlusInfinity & hasMinusInfinity, kNan, bits);
    Builder &builder = bits.getBuilder();
    return bits.to(builder.getI32Type()).as(builder.getF32Type());
  }

private:
  /// The magnitude in base 2^32, lowest digit first.
  Tiles getDigits(ArrayRef<Tile> limbs) const {
    Tiles digits;
    Tile carry;
    for (Tile limb : limbs) {
      Tile digit = select(negative, 0 - limb, limb);
      digit = carry ? digit + carry : digit;
      digits.push_back(digit & kLimbMask);
      carry = getCarry(digit);
    }
    digits.push_back(carry);
    return digits;
  }

  void truncate(ArrayRef<Tile> digits) {
    Tile zero = filled(negative.getBuilder(), negative.getShape(),
                       digits[0].getElementType(), 0);
    // The highest digit that is not zero and the next one, where the first of
    // them starts, and all the lower ones in one.
    Tile leading = digits[0] << kLimbBits, position = zero, rest = zero;
    Tile lower = zero;
    for (int64_t k = 1; k < std::ssize(digits); ++k) {
      Tile leads = 0 < digits[k];
      leading =
          select(leads, (digits[k] << kLimbBits) | digits[k - 1], leading);
      position = select(leads, k * kLimbBits, position);
      rest = select(leads, lower, rest);
      lower = lower | digits[k - 1];
    }

    // As in `split`, the significand's leading 1 completes the exponent field.
    Tile unshifted = position + (kDroppedBits - kLimbBits);
    Tile exponent = max(unshifted - countLeadingZeros(leading), 0);
    leading = leading << (unshifted - exponent);
    kept = (exponent << kFractionBits) + (leading >> kDroppedBits);
    dropped = (leading & ((int64_t(1) << kDroppedBits) - 1)) | count(0 < rest);
  }

  Tile hasPlusInfinity, hasMinusInfinity, negative;
  /// The magnitude's bits as an f32, rounded down, and the bits that follow.
  /// The last of those is also set if any later one is.
  Tile kept, dropped;
};

} // namespace

Tiles splitIntoLimbs(Tile x) {
  Builder &builder = x.getBuilder();
  Tile bits = x.as(builder.getI32Type()).to(builder.getI64Type());
  Tile negative = bits < 0, magnitude = bits & (kSignBit - 1);

  // |x| is significand * 2^exponent units, denormal or not.
  Tile exponent = max((magnitude >> kFractionBits) - 1, 0);
  Tile significand = magnitude - (exponent << kFractionBits);
  Tile limb = exponent >> int64_t(llvm::Log2_64(kLimbBits));
  Tile shifted = select(negative, 0 - significand, significand)
                 << (exponent & (kLimbBits - 1));
  Tile low = shifted & kLimbMask, high = getCarry(shifted);

  Tiles limbs(kLimbCount);
  for (int64_t k = 0; k < kFiniteLimbs; ++k)
    limbs[k] = select(equal(limb, k), low, select(equal(limb, k - 1), high, 0));
  Tile nan = kInfinity < magnitude;
  limbs[kPlusInfinities] = count(nan | equal(bits, kInfinity));
  limbs[kMinusInfinities] = count(nan | equal(bits, kInfinity - kSignBit));
  return limbs;
}

Tiles addLimbs(Tiles limbs, ArrayRef<Tile> others) {
  for (auto [limb, other] : llvm::zip_equal(limbs, others))
    limb = limb + other;
  return limbs;
}

Tile roundLimbs(ArrayRef<Tile> limbs, Type element) {
  return Total(limbs).roundFor(element);
}

void lower(Host &host, RoundLimbsOp op) {
  Index count = host.getSize(op.getLimbs(), 1);
  Memory output = host.allocateResult(op.getOutput(), count);
  host.launch({.name = "round_limbs"}, {ceilDiv(count, kSliceSize)}, [&] {
    Index first = host.getProgramId(0) * kSliceSize;
    Range columns{first, kSliceSize, count - first};
    Tiles limbs;
    for (int64_t k = 0; k < kLimbCount; ++k)
      limbs.push_back(load(host.get(op.getLimbs()), {k, columns}));
    store(roundLimbs(limbs, output.getElementType()), output, {columns});
  });
}

} // namespace gdn::build
