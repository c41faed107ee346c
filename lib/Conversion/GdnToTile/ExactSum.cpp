// Every finite f32 is a whole number of units of 2^-149, below 2^277. A total
// is kept as nine signed limbs, of which limb k counts 2^(32 k) units. A leaf
// adds less than 2^32 to each, so carries can wait until the total is rounded.
//
// Floats are taken apart and put together as bits, because a target's float
// arithmetic may treat denormals as zero.

#include "ExactSum.h"

using namespace mlir;

namespace gdn::build {
namespace {

constexpr int64_t kLimbBits = 32, kLimbMask = (int64_t(1) << kLimbBits) - 1;
constexpr int64_t kFiniteLimbs = 9;
/// Two more limbs count the infinities of each sign. A NaN counts as one of
/// each, which has the same sum.
constexpr int64_t kPlusInfinities = kFiniteLimbs;
constexpr int64_t kMinusInfinities = kFiniteLimbs + 1;
constexpr int64_t kLimbs = kFiniteLimbs + 2;

// The fields of an f32.
constexpr int64_t kFractionBits = 23, kSignBit = int64_t(1) << 31;
constexpr int64_t kInfinity = 0x7f800000, kNan = 0x7fc00000;

/// A total is rounded from its leading 64 bits, of which an f32 drops these.
constexpr int64_t kDroppedBits = 64 - (kFractionBits + 1);

/// A GPU splits the slots into parts until it has about this many programs.
/// One thread adds up the parts, so their number has a limit too.
constexpr int64_t kWantedPrograms = 1024, kMaxParts = 32;

/// 1 where `condition` holds and 0 elsewhere, in i64.
Tile count(Tile condition) {
  Builder &builder = condition.getBuilder();
  return select(condition, filled(builder, {}, builder.getI64Type(), 1), 0);
}

Tile countLeadingZeros(Tile x) {
  return {x.getBuilder(),
          math::CountLeadingZerosOp::create(x.getBuilder(), x.getValue())};
}

/// x / 2^32, rounded down.
Tile getCarry(Tile x) {
  Builder &builder = x.getBuilder();
  Tile bits = filled(builder, x.getShape(), x.getElementType(), kLimbBits);
  return {builder,
          arith::ShRSIOp::create(builder, x.getValue(), bits.getValue())};
}

/// The limbs of one f32.
Tiles split(Tile leaf) {
  Builder &builder = leaf.getBuilder();
  Tile bits = leaf.as(builder.getI32Type()).to(builder.getI64Type());
  Tile negative = bits < 0, magnitude = bits & (kSignBit - 1);

  // |leaf| is significand * 2^exponent units, denormal or not.
  Tile exponent = max((magnitude >> kFractionBits) - 1, 0);
  Tile significand = magnitude - (exponent << kFractionBits);
  Tile limb = exponent >> int64_t(llvm::Log2_64(kLimbBits));
  Tile shifted = select(negative, 0 - significand, significand)
                 << (exponent & (kLimbBits - 1));
  Tile low = shifted & kLimbMask, high = getCarry(shifted);

  Tiles limbs(kLimbs);
  for (int64_t k = 0; k < kFiniteLimbs; ++k)
    limbs[k] = select(equal(limb, k), low, select(equal(limb, k - 1), high, 0));
  Tile nan = kInfinity < magnitude;
  limbs[kPlusInfinities] = count(nan | equal(bits, kInfinity));
  limbs[kMinusInfinities] = count(nan | equal(bits, kInfinity - kSignBit));
  return limbs;
}

Tiles add(Tiles limbs, ArrayRef<Tile> others) {
  for (auto [limb, other] : llvm::zip_equal(limbs, others))
    limb = limb + other;
  return limbs;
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

/// The slot from which on none has a chunk. A caller who cannot count the
/// sequences on the host may pass thousands of empty ones at the end.
Index findEndOfChunks(const Sequences &sequences, int64_t chunkSize) {
  Index count = sequences.getCount();
  Builder &builder = count.getBuilder();
  auto getTokensBefore = [&](Index number) {
    Sequence sequence = sequences.get(number);
    return sequence.batch * sequences.getTokens() + sequence.start;
  };
  Index tokens = getTokensBefore(count), zero = index(builder, 0);
  auto bisect = [&](Index, Tiles ends) -> Tiles {
    Index middle = (ends[0] + ends[1]) >> 1;
    Scalar early = getTokensBefore(middle) < tokens;
    return {select(early, middle + 1, ends[0]), select(early, ends[1], middle)};
  };
  Scalar steps = 64 - countLeadingZeros(count.to(builder.getI64Type()));
  Index number =
      loop(steps.to(builder.getIndexType()), 1, {zero, count}, bisect)[0];
  return sequences.getSlot({sequences.get(number), zero, chunkSize});
}

int64_t getTermCount(Memory result) {
  return result.getShape().size() == 2 ? result.getShape()[1] : 1;
}

} // namespace

ExactSum::ExactSum(Host &host, const Sequences &sequences, ScheduleKind kind,
                   int64_t chunkSize, ArrayRef<Memory> wanted)
    : host(host), sequences(sequences), chunkSize(chunkSize) {
  for (Memory result : wanted) {
    if (!result)
      continue;
    results.push_back(result);
    rowCount += getTermCount(result);
    columnCount = result.getShape()[0];
  }
  if (results.empty())
    return;

  // One warp with 16 bytes of leaves for each thread, or a few vectors.
  bool onGpu = kind == ScheduleKind::Mma;
  sliceSize =
      std::min<int64_t>(getTileSize(kind, columnCount), onGpu ? 128 : 32);
  sliceCount = llvm::divideCeilSigned(columnCount, sliceSize);
  if (onGpu)
    partCount = std::clamp<int64_t>(kWantedPrograms / (sliceCount * rowCount),
                                    1, kMaxParts);
  leaves =
      host.allocate({sequences.getSlotCount(chunkSize), rowCount, columnCount},
                    host.getBuilder().getF32Type());
}

int64_t ExactSum::getFirstRow(Memory result) const {
  int64_t row = 0;
  for (Memory earlier : results) {
    if (earlier.getValue() == result.getValue())
      return row;
    row += getTermCount(earlier);
  }
  llvm_unreachable("not one of the results");
}

Range ExactSum::getColumns() const {
  Index first = host.getProgramId(0) * sliceSize;
  return {first, sliceSize, columnCount - first};
}

void ExactSum::storeLeaf(const Chunk &chunk, Tile leaf, Memory result,
                         const Range &columns, int64_t term) const {
  assert(chunk.size == chunkSize && "the slots are those of another size");
  store(leaf, leaves,
        {sequences.getSlot(chunk), getFirstRow(result) + term, columns});
}

void ExactSum::finish(StringRef name) const {
  if (!results.empty())
    roundLimbs((name + "_round").str(), addLeaves((name + "_add").str()));
}

Memory ExactSum::addLeaves(StringRef name) const {
  Builder &builder = host.getBuilder();
  Memory limbs = host.allocate({partCount, kLimbs, rowCount, columnCount},
                               builder.getI64Type());
  host.launch({.name = name}, {sliceCount, rowCount, partCount}, [&] {
    Range columns = getColumns();
    Index row = host.getProgramId(1), part = host.getProgramId(2);
    auto addLeaf = [&](Index slot, Tiles total) {
      Index valid =
          select(sequences.hasChunk(slot, chunkSize), columns.valid, 0);
      Range present{columns.offset, sliceSize, valid};
      return add(total, split(load(leaves, {slot, row, present})));
    };
    Tile start =
        sequences.orNan(filled(builder, sliceSize, builder.getF32Type(), 0.0));
    Tiles total = loop(part, findEndOfChunks(sequences, chunkSize), partCount,
                       split(start), addLeaf);
    for (int64_t k = 0; k < kLimbs; ++k)
      store(total[k], limbs, {part, k, row, columns});
  });
  return limbs;
}

void ExactSum::roundLimbs(StringRef name, Memory limbs) const {
  Builder &builder = host.getBuilder();
  host.launch({.name = name}, {sliceCount, rowCount}, [&] {
    Range columns = getColumns();
    Index row = host.getProgramId(1);
    auto addPart = [&](Index part, Tiles total) {
      for (int64_t k = 0; k < kLimbs; ++k)
        total[k] = total[k] + load(limbs, {part, k, row, columns});
      return total;
    };
    Tiles zeros(kLimbs, filled(builder, sliceSize, builder.getI64Type(), 0));
    Total total(loop(index(builder, partCount), 1, zeros, addPart));

    for (Memory result : results) {
      Index term = row - getFirstRow(result);
      SmallVector<Subscript> place{columns, term};
      place.truncate(result.getShape().size());
      when((0 <= term) & (term < getTermCount(result)), [&] {
        store(total.roundFor(result.getElementType()), result, place);
      });
    }
  });
}

} // namespace gdn::build
