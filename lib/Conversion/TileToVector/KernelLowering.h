// Writes the function of one planned kernel.

#ifndef GDN_LIB_CONVERSION_TILETOVECTOR_KERNELLOWERING_H
#define GDN_LIB_CONVERSION_TILETOVECTOR_KERNELLOWERING_H

#include "Emitter.h"
#include "Scratch.h"

#include "gdn/Dialect/Tile/IR/Tile.h"

#include "mlir/IR/IRMapping.h"

namespace gdn::cpu {

/// Walks the kernel in order. A scalar op is copied, an op with a stored result
/// or an effect becomes a loop nest, and a fused op waits for `read`.
class KernelLowering {
public:
  /// `lanes` is the number of `f32` in a vector register.
  KernelLowering(tile::KernelOp kernel, int64_t lanes)
      : kernel(kernel), lanes(lanes), emit(kernel.getLoc(), kernel) {}

  /// Puts the function before the kernel, which stays as it is.
  mlir::func::FuncOp run(llvm::StringRef symbol);

private:
  /// A memref argument. Strides count elements.
  struct Memory {
    mlir::Value address;
    Values sizes, strides;
  };
  /// The valid part of one row of a load or store.
  struct Row;
  /// A window of memory, in cache lines.
  struct Prefetch {
    mlir::Value start, rowBytes;
    int64_t rows = 1, linesPerRow = 1;
    /// Whether the lines are needed soon enough for the first-level cache.
    bool isSoon = false;
    int64_t getLines() const { return rows * linesPerRow; }
  };
  /// The lines that are best requested at once. Longer bursts stall.
  static constexpr int64_t kBurstLines = 4;
  /// The vectors already computed at one position.
  using Computed = llvm::SmallDenseMap<mlir::Value, mlir::Value>;

  // KernelLowering.cpp: control flow, scalars and fused expressions.
  Values lookUp(mlir::ValueRange kernelScalars) const;
  void lowerBlock(mlir::Block &block);
  void lowerOp(mlir::Operation *op);
  bool shareBuffer(mlir::Value a, mlir::Value b) const;
  void lower(mlir::scf::ForOp loop);
  void lower(mlir::scf::IfOp branch);
  void lowerExpression(mlir::Operation *op);
  void copyYieldedTiles(mlir::Block &block);
  /// `count` neighbouring elements of a row of any tile, stored or fused.
  mlir::Value read(mlir::Value tile, Position at, int64_t count);
  mlir::Value read(mlir::Value tile, Position at, int64_t count,
                   Computed &computed);
  mlir::Value compute(mlir::Operation *op, Position at, int64_t count,
                      Computed &computed);
  /// How many elements of `tile` an elementwise loop takes in one iteration.
  int64_t getStep(mlir::Value tile) const;
  /// One element of a stored tile or of its transpose.
  mlir::Value readScalar(mlir::Value tile, Position at);

  // LowerMemory.cpp
  void unpackArguments(mlir::Value slots, mlir::Value program);
  mlir::Value getAddress(mlir::Value memory, mlir::ValueRange indices);
  Values getValidExtents(tile::AccessOpInterface access);
  mlir::Value isWhole(tile::AccessOpInterface access);
  void forEachValidRow(tile::AccessOpInterface access,
                       llvm::function_ref<void(const Row &)> body);
  void lower(mlir::memref::LoadOp load);
  void lower(mlir::memref::DimOp dim);
  void lower(tile::LoadOp load);
  void lower(tile::StoreOp store);
  void lower(tile::AtomicAddOp add);
  /// For a load that is read in place.
  mlir::Value readInPlace(tile::LoadOp load, Position at, int64_t count);
  /// These are for a vector that is whole and contiguous.
  mlir::Value loadVector(tile::LoadOp load, mlir::Value column, int64_t count);
  void storeVector(tile::StoreOp store, mlir::Value column, mlir::Value vector);

  // LowerStream.cpp
  /// The size of the loop's vectors if it is a stream, and zero otherwise.
  static int64_t getStreamWidth(mlir::scf::ForOp loop);
  /// Lowers the body of such a loop.
  void lowerStream(mlir::scf::ForOp loop, int64_t width);
  mlir::Value isCommonCase(llvm::ArrayRef<mlir::Operation *> ops);
  void emitStreamPass(mlir::scf::ForOp loop,
                      llvm::ArrayRef<mlir::Operation *> ops, int64_t width);

  // LowerDot.cpp
  void lower(tile::DotOp dot);
  /// The block `number` of `blocks`.
  void emitDotBlock(tile::DotOp dot, Position corner, int64_t rows,
                    int64_t columns, mlir::Value number, int64_t blocks);

  // LowerDecayedDot.cpp
  void lower(tile::DecayedDotOp dot);
  void lower(tile::DecayedDotBackwardOp backward);
  /// A buffer that holds exp(`gates`).
  mlir::Value exponentiate(mlir::Value gates);

  // LowerSums.cpp
  void lower(tile::ReduceOp reduce);
  void reduceColumns(tile::ReduceOp reduce);
  mlir::Value reduceRows(tile::ReduceOp reduce, mlir::ValueRange rows);
  void lower(tile::CumsumOp cumsum);
  void lower(tile::TriInverseOp inverse);

  // LowerSlice.cpp
  void lower(tile::SliceOp slice);
  /// Fails if all rows of `dot` may matter.
  mlir::LogicalResult lowerLiveRows(tile::DotOp dot);

  // LowerTranspose.cpp
  void lower(tile::TransposeOp transpose);

  // Prefetch.cpp
  /// The scalars at a later time. Arithmetic within `scope` is emitted again,
  /// once for each value, on what `getSource` gives for all the others.
  struct Forecast {
    mlir::Operation *scope;
    llvm::function_ref<mlir::Value(mlir::Value)> getSource;
    llvm::DenseMap<mlir::Value, mlir::Value> known{};
  };
  mlir::Value predict(mlir::Value scalar, Forecast &forecast);
  /// Called at the top of the loop's body.
  void planPrefetches(mlir::scf::ForOp loop);
  /// `access` so many `iterations` of `loop` after this one.
  std::optional<Prefetch> foresee(tile::AccessOpInterface access,
                                  mlir::scf::ForOp loop, int64_t iterations);
  /// Hands the rows from `first` to `end` of `window` to `host`.
  void assignRows(mlir::Operation *host, Prefetch window, int64_t first,
                  int64_t end);
  std::optional<Prefetch> getWindow(tile::AccessOpInterface access,
                                    mlir::ValueRange offsets);
  /// Called at every load, for the same load of the next program.
  void planPrefetches(tile::LoadOp load);
  Values predictForNextProgram(tile::LoadOp load);
  /// Emits the share of `host`'s prefetches for one of its `steps` steps.
  void emitPrefetches(mlir::Operation *host, mlir::Value step, int64_t steps);
  /// The same for the step at `at`, of those that cover `tile` in `block`s.
  void emitPrefetches(mlir::Operation *host, mlir::Value tile, Position at,
                      std::array<int64_t, 2> block);

  tile::KernelOp kernel;
  int64_t lanes;
  Emitter emit;

  mlir::Value scratch;
  Values programIds, nextProgramIds;
  // From the kernel's values to the function's.
  mlir::IRMapping scalars;
  llvm::DenseMap<mlir::Value, mlir::Value> buffers;
  llvm::DenseMap<mlir::Value, Memory> memories;
  llvm::DenseMap<mlir::Operation *, llvm::SmallVector<Prefetch, 2>> prefetches;
};

} // namespace gdn::cpu

#endif // GDN_LIB_CONVERSION_TILETOVECTOR_KERNELLOWERING_H
