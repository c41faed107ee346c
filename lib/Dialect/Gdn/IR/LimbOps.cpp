// The verifier of the op on exact sums.

#include "Verification.h"

using namespace mlir;
using namespace gdn;

LogicalResult RoundLimbsOp::verify() {
  constexpr Dim kSums{"C", true};
  ShapeChecker shapes(*this);
  if (getLimbs().getType().getDimSize(0) != kLimbCount)
    return emitOpError("needs 'limbs' to have ")
           << kLimbCount << " rows, got " << getLimbs().getType();
  return failure(failed(verifyOptions(*this)) ||
                 failed(shapes.check("limbs", getLimbs(), {{"11"}, kSums})) ||
                 failed(shapes.check("output", getOutput(), kSums)));
}
