// A builder with short forms for index arithmetic, loops and vectors.

#ifndef GDN_LIB_CONVERSION_TILETOVECTOR_EMITTER_H
#define GDN_LIB_CONVERSION_TILETOVECTOR_EMITTER_H

#include "mlir/IR/Builders.h"

#include <variant>

namespace gdn::cpu {

/// An `index` value, or a constant.
using Index = std::variant<int64_t, mlir::Value>;
using Values = llvm::SmallVector<mlir::Value>;

/// An element of a tile. A tile of one dimension has no `row`.
struct Position {
  mlir::Value row, column;
};

class Emitter : public mlir::ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;

  // These fold, so what is known at compile time stays a constant.
  mlir::Value index(Index value);
  mlir::Value add(Index lhs, Index rhs);
  mlir::Value sub(Index lhs, Index rhs);
  mlir::Value mul(Index lhs, Index rhs);
  /// Of numbers that are not negative.
  mlir::Value divide(Index lhs, Index rhs);
  mlir::Value min(Index lhs, Index rhs);
  mlir::Value max(Index lhs, Index rhs);
  mlir::Value equal(Index lhs, Index rhs);

  /// The address `count` elements after `address`.
  mlir::Value advance(mlir::Value address, mlir::Type element, Index count);

  void loop(Index from, Index to, int64_t step,
            llvm::function_ref<void(mlir::Value)> body);
  /// A loop that carries values; `body` updates them in place.
  Values loop(Index from, Index to, int64_t step, mlir::ValueRange initial,
              llvm::function_ref<void(mlir::Value, Values &)> body);
  void branch(mlir::Value condition, llvm::function_ref<void()> then,
              llvm::function_ref<void()> otherwise);

  /// Visits every `lanes`-th element of a tile, row by row.
  void forEachVector(llvm::ArrayRef<int64_t> shape, int64_t lanes,
                     llvm::function_ref<void(Position)> body);

  mlir::Value splat(mlir::Value scalar, int64_t lanes);
  /// The `i32` vector `first`, `first + 1`, ...
  mlir::Value count(mlir::Value first, int64_t lanes);
  mlir::Value extract(mlir::Value vector, Index lane);
  mlir::Value shuffle(mlir::Value first, mlir::Value second,
                      llvm::ArrayRef<int64_t> lanes);
  /// Joins the lanes of each of `parts` by halves, which gives one lane for
  /// each. Their number is a power of two.
  mlir::Value
  joinLanes(Values parts,
            llvm::function_ref<mlir::Value(mlir::Value, mlir::Value)> combine);

  // Scratch buffers. A mask is `i1` in registers and a byte in a buffer.
  mlir::Value loadScalar(mlir::Value buffer, Position at);
  mlir::Value loadVector(mlir::Value buffer, Position at, int64_t lanes);
  /// Stores a scalar or a vector.
  void store(mlir::Value value, mlir::Value buffer, Position at);
};

} // namespace gdn::cpu

#endif // GDN_LIB_CONVERSION_TILETOVECTOR_EMITTER_H
