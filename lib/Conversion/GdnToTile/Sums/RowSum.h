// A sum with one f32 term for each row, such as the gradient of a norm's
// weight. Unlike a ChunkSum it needs no sequences: `det` adds every term
// exactly, so it does not matter which rows a program gets.
//
// A program keeps its share in words of i64. Word k takes the terms whose last
// bit is from 2^(32 k) to 2^(32 k + 31) of the units of Limbs.h, unsplit. That
// is half the work of limbs, and holds 256 terms. A last word tells of the
// infinities.

#ifndef GDN_CONVERSION_GDNTOTILE_ROWSUM_H
#define GDN_CONVERSION_GDNTOTILE_ROWSUM_H

#include "Builder/Host.h"
#include "Sums/Limbs.h"

namespace gdn::build {

class RowSum {
public:
  /// The rows of a share. It is written and read once, which for bf16 adds a
  /// ninth to the bytes of a gated norm's backward.
  static constexpr int64_t kRows = 128;

  /// `result` is [D], or i64 [11, D] for limbs.
  RowSum(Host &host, Mode mode, Index shareCount, Memory result)
      : host(host), builder(host.getBuilder()), i64(builder.getI64Type()),
        mode(mode), size(result.getShape().back()), shareCount(shareCount),
        shares(host.allocate({shareCount, kWords + 1, size}, i64)),
        result(result) {}

  // In a kernel, on the tiles that a program carries.

  Tiles start(int64_t columns) const {
    return mode == Mode::Det ? getEmpty(columns)
                             : Tiles{getZeros(columns, builder.getF32Type())};
  }

  Tiles add(Tiles share, Tile term) const {
    return mode == Mode::Det ? addExactly(std::move(share), term)
                             : Tiles{share[0] + term};
  }

  void store(Tiles share, Index number, const Range &columns) const {
    if (mode != Mode::Det)
      share = addExactly(getEmpty(columns.size), share[0]);
    // A NaN counts as an infinity of each sign.
    Tile zeros = getZeros(columns.size, i64), lowest = share.pop_back_val();
    share.back() = select(share.back() < double(INFINITY), zeros, 1) +
                   select(-double(INFINITY) < lowest, zeros, kHalfWord);
    for (auto [k, word] : llvm::enumerate(share))
      build::store(word, shares, {number, int64_t(k), columns});
  }

  /// On the host: adds the shares in groups, and then the groups.
  void finish(llvm::StringRef name) const {
    constexpr int64_t kLeastOfGroup = 16, kMostGroups = 128;
    Index count = min(max(shareCount / kLeastOfGroup, 1), kMostGroups);
    Memory groups = host.allocate({count, kLimbCount, size}, i64);
    launch(name + "_add", count, [&](Index group, const Range &columns) {
      Tiles total =
          addUp((shareCount - group + count - 1) / count, [&](Index turn) {
            return loadLimbs(turn * count + group, columns);
          });
      for (int64_t k = 0; k < kLimbCount; ++k)
        build::store(total[k], groups, {group, k, columns});
    });
    launch(name + "_round", 1, [&](Index, const Range &columns) {
      Tiles total = addUp(count, [&](Index group) {
        Tiles limbs;
        for (int64_t k = 0; k < kLimbCount; ++k)
          limbs.push_back(load(groups, {group, k, columns}));
        return limbs;
      });
      mlir::Type element = result.getElementType();
      if (element != i64)
        return build::store(roundLimbs(total, element), result, {columns});
      for (int64_t k = 0; k < kLimbCount; ++k)
        build::store(total[k], result, {k, columns});
    });
  }

private:
  static constexpr int64_t kWords = 8, kHalfWord = int64_t(1) << 32;
  static constexpr int64_t kSlice = 64;

  Tile getZeros(int64_t columns, mlir::Type element) const {
    return filled(builder, columns, element,
                  element == i64 ? Operand(0) : Operand(0.0));
  }

  /// The words, and then the highest and the lowest term.
  Tiles getEmpty(int64_t columns) const {
    Tiles share(kWords, getZeros(columns, i64));
    share.append(2, getZeros(columns, builder.getF32Type()));
    return share;
  }

  Tiles addExactly(Tiles share, Tile term) const {
    constexpr int64_t kFractionBits = 23;
    // |term| is significand * 2^exponent units, denormal or not.
    Tile bits = term.as(builder.getI32Type()), magnitude = bits & INT32_MAX;
    Tile exponent = max((magnitude >> kFractionBits) - 1, 0);
    Tile significand = magnitude - (exponent << kFractionBits);
    Tile shifted = select(bits < 0, 0 - significand, significand).to(i64)
                   << (exponent & 31).to(i64);
    Tile word = exponent >> 5;
    for (int64_t k = 0; k < kWords; ++k)
      share[k] = select(equal(word, k), share[k] + shifted, share[k]);
    share[kWords] = max(share[kWords], term);
    share[kWords + 1] = min(share[kWords + 1], term);
    return share;
  }

  /// The halves of a word are two limbs.
  Tiles loadLimbs(Index number, const Range &columns) const {
    Tiles limbs(kLimbCount, getZeros(columns.size, i64));
    for (int64_t k = 0; k <= kWords; ++k) {
      Tile word = load(shares, {number, k, columns});
      Tile low = word & (kHalfWord - 1);
      int64_t limb = k < kWords ? k : kLimbCount - 2;
      limbs[limb] = limbs[limb] + low;
      limbs[limb + 1] = (word - low) / kHalfWord;
    }
    return limbs;
  }

  Tiles addUp(Index count, llvm::function_ref<Tiles(Index)> getLimbs) const {
    return loop(count, 1, Tiles(kLimbCount, getZeros(kSlice, i64)),
                [&](Index turn, Tiles total) {
                  return addLimbs(std::move(total), getLimbs(turn));
                });
  }

  void launch(const llvm::Twine &name, const Operand &copies,
              llvm::function_ref<void(Index, const Range &)> body) const {
    host.launch({name.str(), mode},
                {llvm::divideCeilSigned(size, kSlice), copies}, [&] {
                  Index first = host.getProgramId(0) * kSlice;
                  body(host.getProgramId(1), {first, kSlice, size - first});
                });
  }

  Host &host;
  Builder &builder;
  mlir::Type i64;
  Mode mode;
  int64_t size;
  Index shareCount;
  Memory shares, result;
};

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_ROWSUM_H
