// Verifiers of the linear layer, of attention and of its mask.

#include "Verification.h"

using namespace mlir;
using namespace gdn;

LogicalResult MaskAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                               MaskKind, int64_t window, int64_t chunk) {
  if (window < 0 || chunk < 0)
    return emitError() << "'window' and 'chunk' cannot be negative";
  return success();
}

LogicalResult LinearOp::verify() {
  constexpr Dim in{"I"}, out{"O"};
  ShapeChecker shapes(*this);
  return failure(
      failed(verifyNoUnknownOption(*this)) ||
      failed(shapes.check("input", getInput(), {kBatch, kTokens, in})) ||
      failed(shapes.check("weight", getWeight(), {out, in})) ||
      failed(shapes.check("bias", getBias(), out)) ||
      failed(shapes.check("output", getOutput(), {kBatch, kTokens, out})));
}

LogicalResult AttentionOp::verify() {
  constexpr Dim s{"S", true}, h{"H"}, hk{"HK"}, k{"K"}, v{"V"};
  ShapeChecker shapes(*this);
  return failure(
      failed(verifyNoUnknownOption(*this)) ||
      failed(shapes.check("q", getQ(), {kBatch, kTokens, h, k})) ||
      failed(shapes.check("k", getK(), {kBatch, s, hk, k})) ||
      failed(shapes.check("v", getV(), {kBatch, s, hk, v})) ||
      failed(shapes.check("output", getOutput(), {kBatch, kTokens, h, v})) ||
      failed(shapes.checkSequences(getCuSeqlens())));
}
