// Verifiers of the linear layer, of attention and of its mask.

#include "Verification.h"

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

LogicalResult LinearOp::verify() {
  constexpr Dim in{"I"}, out{"O"};
  ShapeChecker shapes(*this);
  return failure(
      failed(verifyOptions(*this)) ||
      failed(shapes.check("input", getInput(), {kBatch, kTokens, in})) ||
      failed(shapes.check("weight", getWeight(), {out, in})) ||
      failed(shapes.check("bias", getBias(), out)) ||
      failed(shapes.check("output", getOutput(), {kBatch, kTokens, out})));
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
  if (RankedTensorType type = op.getSpans().getType(); type.getDimSize(1) != 2)
    return op.emitOpError("needs 'spans' as [M, 2], got ") << type;
  if (op.getMask().getKind() != MaskKind::Causal)
    return op.emitOpError("takes 'spans' only with a causal mask; for separate "
                          "bidirectional blocks, use 'cu_seqlens'");
  int64_t batch = getStatedSize(op.getQ(), op.getK(), 0);
  if (ShapedType::isStatic(batch) && batch != 1)
    return op.emitOpError("needs a batch of 1 with 'spans', got ") << batch;
  return success();
}

LogicalResult AttentionOp::verify() {
  constexpr Dim s{"S", true}, h{"H"}, hk{"HK"}, k{"K"}, v{"V"};
  ShapeChecker shapes(*this);
  if (failed(verifyOptions(*this)) ||
      failed(shapes.check("q", getQ(), {kBatch, kTokens, h, k})) ||
      failed(shapes.check("k", getK(), {kBatch, s, hk, k})) ||
      failed(shapes.check("v", getV(), {kBatch, s, hk, v})) ||
      failed(shapes.check("output", getOutput(), {kBatch, kTokens, h, v})) ||
      failed(shapes.checkSequences(getCuSeqlens())))
    return failure();
  if (getHeads() % getKeyHeads() != 0)
    return emitOpError("needs the ")
           << getHeads() << " heads of 'q' to be a multiple of the "
           << getKeyHeads() << " heads of 'k' and 'v'";
  return failure(failed(verifyLengths(*this)) || failed(verifySpans(*this)));
}
