// The pieces of C++ that a kernel's ops are spelt with.

#ifndef GDN_CONVERSION_TILEGPUTOEMITC_CUDAWRITER_H
#define GDN_CONVERSION_TILEGPUTOEMITC_CUDAWRITER_H

#include "Spelling.h"

#include "mlir/Dialect/EmitC/IR/EmitC.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/Support/FormatVariadic.h"

namespace gdn::tilegpu {

/// The name of a primitive with its template arguments.
template <typename... Args>
std::string instantiate(llvm::StringRef name, const Args &...arguments) {
  std::array<std::string, sizeof...(Args)> texts{
      llvm::formatv("{0}", arguments)...};
  return llvm::formatv("{0}<{1}>", name, llvm::join(texts, ", "));
}

struct CudaWriter {
  /// Starts the function `symbol` before `kernel`. Its parameters are the slots
  /// that tile.kernel describes, and the number of the first program.
  CudaWriter(tile::KernelOp kernel, llvm::StringRef symbol, LayoutNames &names);
  /// Ends it, for a block of `warps`.
  void finish(int64_t warps);

  mlir::Value addParameter(mlir::Type type);
  mlir::Type opaque(llvm::StringRef name);
  mlir::Type convert(mlir::Type type);

  /// A variable for a value of `type`.
  mlir::Value declare(mlir::Type type);
  void assign(mlir::Value variable, mlir::Value value);
  /// The value that `variable` has now, of `type`.
  mlir::Value read(mlir::Value variable, mlir::Type type);

  mlir::Value literal(mlir::Type type, llvm::StringRef text);
  mlir::Value index(int64_t value);

  /// Stands for `op`, which has at most one result. An array is declared first,
  /// and passed for the primitive to fill.
  void call(mlir::Operation *op, llvm::StringRef callee,
            mlir::ValueRange operands);
  /// Passes on the op's own operands.
  void call(mlir::Operation *op, llvm::StringRef callee);

  struct Array {
    mlir::Value address;
    llvm::SmallVector<mlir::Value> sizes, strides;
  };
  /// The constants in a row's positions are added last, so that neighbouring
  /// rows share all the rest.
  mlir::Value getOffset(const Array &array, mlir::ValueRange positions,
                        bool isRow = false);
  mlir::Value getWindow(tile::AccessOpInterface op);

  tile::KernelOp kernel;
  LayoutNames &names;
  mlir::ImplicitLocOpBuilder builder;
  mlir::emitc::FuncOp function;
  mlir::Type indexType;
  /// From the kernel's values to the function's.
  mlir::IRMapping values;
  llvm::DenseMap<mlir::Value, Array> arrays;
  llvm::SmallVector<mlir::Value> grid;
  mlir::Value firstProgram;
};

} // namespace gdn::tilegpu

#endif // GDN_CONVERSION_TILEGPUTOEMITC_CUDAWRITER_H
