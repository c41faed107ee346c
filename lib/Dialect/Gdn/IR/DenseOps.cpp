// What attention requires beyond its signature, and its mask.

#include "gdn/Dialect/Gdn/IR/Gdn.h"

using namespace mlir;
using namespace gdn;

LogicalResult MaskAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                               MaskKind, int64_t window, int64_t chunk) {
  if (window < 0)
    return emitError() << "'window' cannot be negative, got " << window;
  if (chunk < 0)
    return emitError() << "'chunk' cannot be negative, got " << chunk;
  return success();
}

/// The size that one of two tensors states for a dimension that they share.
static int64_t getStatedSize(TypedValue<RankedTensorType> first,
                             TypedValue<RankedTensorType> second, int dim) {
  return (first.getType().isDynamicDim(dim) ? second : first)
      .getType()
      .getDimSize(dim);
}

static LogicalResult verifyLengths(AttentionOp op) {
  int64_t queries = getStatedSize(op.getQ(), op.getOutput(), 1);
  int64_t keys = getStatedSize(op.getK(), op.getV(), 1);
  if (ShapedType::isDynamic(queries) || ShapedType::isDynamic(keys))
    return success();
  if (keys < queries || (op.getCuSeqlens() && keys != queries))
    return op.emitOpError(
               op.getCuSeqlens()
                   ? "needs as many keys as queries with 'cu_seqlens'"
                   : "needs at least as many keys as queries")
           << ", got S = " << keys << " and T = " << queries;
  return success();
}

static LogicalResult verifySpans(AttentionOp op) {
  if (!op.getSpans())
    return success();
  if (op.getMask().getKind() != MaskKind::Causal)
    return op.emitOpError("takes 'spans' only with a causal mask; for separate "
                          "bidirectional blocks, use 'cu_seqlens'");
  int64_t batch = getStatedSize(op.getQ(), op.getK(), 0);
  if (ShapedType::isStatic(batch) && batch != 1)
    return op.emitOpError("needs a batch of 1 with 'spans', got ") << batch;
  return success();
}

LogicalResult AttentionOp::verify() {
  return failure(failed(verifyLengths(*this)) || failed(verifySpans(*this)));
}
