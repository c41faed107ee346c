// The IR of a layer's blocks.

#ifndef GDN_LIB_FLOPS_IMPORT_BLOCKS_H
#define GDN_LIB_FLOPS_IMPORT_BLOCKS_H

#include "Function.h"
#include "Model.h"

namespace gdn::importer {

/// Where in a model a block is.
struct Scope {
  /// What the names of its weights start with, as in "vision.layers".
  std::string name;
  /// What the labels of its ops start with. May be empty.
  std::string part;
  /// Whether labels go on to name a role, such as "mlp".
  bool hasRoles = true;
  /// The operands that say which tokens belong together. Either may be null.
  mlir::Value boundaries, spans;

  std::string getPart(llvm::StringRef role) const;
};

using Projector = llvm::function_ref<mlir::Value(
    mlir::Value, llvm::StringRef name, int64_t outputs)>;

/// down(up(x)), or down(gate(x) * up(x)).
mlir::Value emitMlp(Function &f, mlir::Value x, Mlp mlp, Projector project);

/// Applies blocks to a stream of `caller`. Each distinct block becomes one
/// private function, and its weights become arguments of `caller`.
class BlockCaller {
public:
  BlockCaller(Function &caller, Scope scope)
      : caller(caller), scope(std::move(scope)) {}

  mlir::Value apply(const Layer &layer, mlir::Value x);
  /// With `onlyLast`, attention has one query, and gives one token.
  mlir::Value apply(const Block &block, mlir::Value x, bool onlyLast = false);

private:
  struct Callee {
    Block block;
    mlir::func::FuncOp function;
    /// Those after the stream.
    llvm::SmallVector<mlir::Value> operands;
  };

  Callee define(const Block &block, mlir::Type stream, bool onlyLast);

  Function &caller;
  Scope scope;
  std::vector<Callee> callees;
};

} // namespace gdn::importer

#endif // GDN_LIB_FLOPS_IMPORT_BLOCKS_H
