// A thin wrapper over IR values, so that algorithms read like their formulas.

#ifndef GDN_CONVERSION_GDNTOTILE_BUILDER_TILE_H
#define GDN_CONVERSION_GDNTOTILE_BUILDER_TILE_H

#include "gdn/Dialect/Tile/IR/Tile.h"

#include <variant>

namespace gdn::build {

using Builder = mlir::ImplicitLocOpBuilder;

/// A tile, a scalar or a memref, and the builder that adds the ops on it.
/// A default-constructed one stands for an absent operand.
class Tile {
public:
  Tile() = default;
  Tile(Builder &builder, mlir::Value value) : builder(&builder), value(value) {}

  explicit operator bool() const { return bool(value); }
  mlir::Value getValue() const { return value; }
  Builder &getBuilder() const { return *builder; }
  mlir::Type getElementType() const { return getElementTypeOrSelf(value); }
  /// Empty for a scalar.
  llvm::ArrayRef<int64_t> getShape() const;

  /// The transpose.
  Tile t() const;
  /// Converted to another float type, from an integer to f32, or to another
  /// integer type.
  Tile to(mlir::Type element) const;
  Tile toF32() const { return to(builder->getF32Type()); }
  /// The same bits as another type.
  Tile as(mlir::Type element) const;

private:
  Builder *builder = nullptr;
  mlir::Value value;
};

using Scalar = Tile;
using Index = Tile;
using Memory = Tile;

/// An operand of an elementwise op. Numbers take the type of the other
/// operands, and scalars their shape.
using Operand = std::variant<Tile, int64_t, double>;

Index index(Builder &builder, const Operand &value);
/// A tile of `shape` that holds `value` everywhere; a scalar if it is empty.
Tile filled(Builder &builder, llvm::ArrayRef<int64_t> shape, mlir::Type element,
            const Operand &value);
/// 0, 1, 2, ... in i32.
Tile iota(Builder &builder, int64_t size);

Tile operator+(const Operand &lhs, const Operand &rhs);
Tile operator-(const Operand &lhs, const Operand &rhs);
Tile operator*(const Operand &lhs, const Operand &rhs);
Tile operator/(const Operand &lhs, const Operand &rhs);
Tile operator%(const Operand &lhs, const Operand &rhs);
Tile operator&(const Operand &lhs, const Operand &rhs);
Tile operator|(const Operand &lhs, const Operand &rhs);
Tile operator<<(const Operand &lhs, const Operand &rhs);
Tile operator>>(const Operand &lhs, const Operand &rhs);
Tile operator<(const Operand &lhs, const Operand &rhs);
Tile operator<=(const Operand &lhs, const Operand &rhs);
Tile operator-(Tile x);
Tile equal(const Operand &lhs, const Operand &rhs);
Tile isNan(Tile x);
Tile select(Tile condition, const Operand &ifTrue, const Operand &ifFalse);
/// These keep a NaN.
Tile min(const Operand &lhs, const Operand &rhs);
Tile max(const Operand &lhs, const Operand &rhs);
Index ceilDiv(const Operand &lhs, const Operand &rhs);
Tile fma(Tile a, Tile b, Tile addend);
Tile abs(Tile x);
Tile exp(Tile x);
Tile exp2(Tile x);
Tile rsqrt(Tile x);
Tile sigmoid(Tile x);
Tile silu(Tile x);
Tile softplus(Tile x);
Tile countLeadingZeros(Tile x);

/// `matrix` with row i, or column i, multiplied by `factors[i]`.
Tile scaleRows(Tile matrix, Tile factors);
Tile scaleColumns(Tile matrix, Tile factors);
/// The matrices `m[i, j] = vector[i]` and `m[i, j] = vector[j]`. They are
/// square unless their other size is given.
Tile rows(Tile vector, int64_t width = 0);
Tile columns(Tile vector, int64_t height = 0);

/// `size` rows of a matrix, or entries of a vector: `count` of those of `x`
/// from `first` on, which may be negative, and otherwise zeros.
Tile takeRows(Tile x, Index first, int64_t size, Index count);

Tile dot(Tile lhs, Tile rhs, Tile accumulator = {});
/// Along the last axis.
Tile sum(Tile x);
Tile maximum(Tile x);
Tile cumsum(Tile x);
/// sum(a * b) in f32, where a GPU does not round the products.
Tile dotRows(Tile a, Tile b);
/// The inverse of I plus the strictly lower part of `x`, which may have
/// only the accuracy of `tf32`.
Tile inverseOfUnitLower(Tile x, bool tf32 = false);

/// One axis of a tile in memory: `size` positions from `offset`, of which the
/// first `valid` exist.
struct Range {
  Operand offset;
  int64_t size;
  Operand valid;
};

/// `range`, or none of it.
Range onlyIf(Scalar condition, const Range &range);

/// One for each dimension of a memref: a position, or a range.
using Subscript = std::variant<Index, int64_t, Range>;

/// Gives a scalar if no subscript is a range.
Tile load(Memory memory, llvm::ArrayRef<Subscript> subscripts);
/// Rounds `tile` to the memory's type, and spreads a scalar over the ranges.
void store(Tile tile, Memory memory, llvm::ArrayRef<Subscript> subscripts);
/// The same for f32, but it adds, in no fixed order. Only for `nondet`.
void atomicAdd(Tile tile, Memory memory, llvm::ArrayRef<Subscript> subscripts);

using Tiles = llvm::SmallVector<Tile>;

/// Runs `body` for 0, `step`, ... below `end`, and returns the last values that
/// it carried.
Tiles loop(Index end, int64_t step, llvm::ArrayRef<Tile> initial,
           llvm::function_ref<Tiles(Index, Tiles)> body);
void loop(Index end, int64_t step, llvm::function_ref<void(Index)> body);
/// The same from `begin`.
Tiles loop(Index begin, Index end, int64_t step, llvm::ArrayRef<Tile> initial,
           llvm::function_ref<Tiles(Index, Tiles)> body);
void loop(Index begin, Index end, int64_t step,
          llvm::function_ref<void(Index)> body);
void when(Scalar condition, llvm::function_ref<void()> then,
          llvm::function_ref<void()> otherwise = nullptr);
/// The same for a `condition` that seldom holds, and sides that give tiles.
Tiles rarely(Scalar condition, llvm::function_ref<Tiles()> then,
             llvm::function_ref<Tiles()> otherwise);

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_BUILDER_TILE_H
