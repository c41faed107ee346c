// A kernel as one launch sees it, and the buffers behind its arguments.

#include "Launch.h"

using namespace mlir;

namespace gdn::determinism {

Value Launch::getOperand(Value argument) {
  if (!op)
    return {};
  return op.getArguments()[cast<BlockArgument>(argument).getArgNumber()];
}

SmallVector<BlockArgument> Launch::getMemories() {
  return llvm::filter_to_vector(kernel.getArguments(), [](Value argument) {
    return isa<MemRefType>(argument.getType());
  });
}

/// The name under which the caller knows a buffer, if it does.
static std::string getName(Value buffer, func::FuncOp host) {
  if (auto argument = dyn_cast<BlockArgument>(buffer))
    return tile::getArgumentName(host, argument.getArgNumber());
  for (OpOperand &result : host.front().getTerminator()->getOpOperands())
    if (getBuffer(result.get()) == buffer)
      return tile::getResultName(host, result.getOperandNumber());
  return "";
}

std::string Launch::describe(BlockArgument argument) {
  std::string text = "argument " + std::to_string(argument.getArgNumber());
  if (op) {
    std::string name = getName(getBuffer(getOperand(argument)),
                               op->getParentOfType<func::FuncOp>());
    text += name.empty() ? " (workspace)" : " ('" + name + "')";
  }
  return text + " of @" + kernel.getName().str();
}

Accesses::Accesses(Value memory) {
  memory.getParentBlock()->walk([&](Operation *op) {
    if (!llvm::is_contained(op->getOperands(), memory))
      return;
    if (hasEffect<MemoryEffects::Read>(op, memory))
      reads.push_back(op);
    if (hasEffect<MemoryEffects::Write>(op, memory))
      writes.push_back(op);
  });
}

Value getViewed(Value memory) {
  Operation *op = memory.getDefiningOp();
  if (isa_and_present<memref::CastOp, memref::CollapseShapeOp,
                      memref::ExpandShapeOp, memref::ReinterpretCastOp,
                      memref::SubViewOp, memref::TransposeOp, tile::FieldOp>(
          op))
    return op->getOperand(0);
  return {};
}

Value getBuffer(Value memory) {
  while (Value viewed = getViewed(memory))
    memory = viewed;
  return memory;
}

InFlightDiagnostic emitViolation(Operation *op, int rule) {
  return emitError(op->getLoc()) << "determinism rule " << rule << ": ";
}

} // namespace gdn::determinism
