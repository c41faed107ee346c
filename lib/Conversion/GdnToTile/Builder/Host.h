// Builds the host side of a program: buffers, requirements and launches.

#ifndef GDN_CONVERSION_GDNTOTILE_BUILDER_HOST_H
#define GDN_CONVERSION_GDNTOTILE_BUILDER_HOST_H

#include "Builder/Family.h"
#include "Builder/Tile.h"

#include "mlir/IR/IRMapping.h"

namespace gdn::build {

/// The operands of `tile.idle` and `tile.blocks`. Absent if all programs run.
struct IdleSpans {
  Memory fields;
  int64_t size = 0;
  Index blocks;
};

struct KernelOptions {
  llvm::StringRef name;
  Mode mode = Mode::Det;
  int64_t warps = 1;
  int64_t stages = 1;
  bool mirror = false;
};

class Host {
public:
  /// Builds a function on memrefs that takes the place of `source`.
  explicit Host(mlir::func::FuncOp source);

  Builder &getBuilder() { return builder; }
  mlir::func::FuncOp getFunction() { return function; }
  /// From the values of the source function to those of the new one.
  mlir::IRMapping &getMapping() { return mapping; }

  /// What stands for `source`, which may be absent.
  Tile get(mlir::Value source);
  Index getSize(mlir::Value tensor, unsigned dim);
  /// The quoted name of the argument that `tensor` comes from.
  std::string getName(mlir::Value tensor);

  Memory allocate(llvm::ArrayRef<Operand> sizes, mlir::Type element);
  /// The buffer of an op's result, which may be absent. `leading` gives its
  /// first sizes, and the type the others.
  Memory allocateResult(mlir::Value tensor, llvm::ArrayRef<Index> leading);

  void require(tile::Relation relation, const Operand &lhs, const Operand &rhs,
               const llvm::Twine &message);

  /// Lets `length` bound sums in the kernels that use it.
  void declareOwnLength(Index length) { ownLengths.insert(length.getValue()); }

  /// Makes a kernel of `body` and launches it. The host values that `body`
  /// uses become the kernel's arguments.
  tile::LaunchOp launch(const KernelOptions &options,
                        llvm::ArrayRef<Operand> grid,
                        llvm::function_ref<void()> body,
                        const IdleSpans &idle = {});
  /// A number that a kernel takes as an argument, and does not build in.
  Index makeArgument(int64_t value);
  /// Launches the kernel of `earlier` again, with `value` for such an argument.
  void relaunch(tile::LaunchOp earlier, llvm::ArrayRef<Operand> grid,
                Index argument, int64_t value);
  /// What `build` launches runs only if `flag` is 1. If it is 0, what `build`
  /// allocates with a dynamic size is empty.
  void onlyIf(Index flag, llvm::function_ref<void()> build);
  Index getProgramId(int axis);

private:
  Builder builder;
  mlir::func::FuncOp function;
  mlir::IRMapping mapping;
  /// The flag of the `onlyIf` that is being built.
  Index gate;
  llvm::DenseSet<mlir::Value> ownLengths;
  llvm::DenseMap<std::pair<mlir::Value, unsigned>, mlir::Value> knownSizes;
};

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_BUILDER_HOST_H
