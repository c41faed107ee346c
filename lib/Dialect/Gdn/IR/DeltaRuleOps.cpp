// Verifiers of the chunked gated delta rule, its backward and its stages.

#include "Verification.h"

using namespace mlir;
using namespace gdn;

static constexpr Dim kKeyHeads{"H"}, kValueHeads{"HV"}, kKeys{"K"},
    kValues{"V"};

static LogicalResult verifyHeadSizes(auto op) {
  if (op.getKeySize() > kMaxHeadSize || op.getValueSize() > kMaxHeadSize)
    return op.emitOpError("takes heads of at most ")
           << kMaxHeadSize << ", got K = " << op.getKeySize()
           << " and V = " << op.getValueSize();
  return success();
}

LogicalResult gdn::verifyStates(DeltaRuleOperator op, ShapeChecker &shapes,
                                StringRef name, Value states, Dim count) {
  std::array dims{count, kValueHeads, kKeys, kValues};
  if (op.getStateVFirst())
    std::swap(dims[2], dims[3]);
  return shapes.check(name, states, dims);
}

LogicalResult gdn::verifyDeltaRule(DeltaRuleOperator op, ShapeChecker &shapes) {
  std::array keys{kBatch, kTokens, kKeyHeads, kKeys};
  std::array values{kBatch, kTokens, kValueHeads, kValues};
  std::array gates{kBatch, kTokens, kValueHeads};
  if (failed(verifyOptions(op)) || failed(shapes.check("q", op.getQ(), keys)) ||
      failed(shapes.check("k", op.getK(), keys)) ||
      failed(shapes.check("v", op.getV(), values)) ||
      failed(shapes.check("g", op.getG(), gates)) ||
      failed(shapes.check("beta", op.getBeta(), gates)) ||
      failed(shapes.checkSequences(op.getCuSeqlens())) ||
      failed(shapes.check("a_log", op.getALog(), kValueHeads)) ||
      failed(shapes.check("dt_bias", op.getDtBias(), kValueHeads)) ||
      failed(verifyStates(op, shapes, "initial_state", op.getInitialState())) ||
      failed(verifyHeadSizes(op)))
    return failure();

  if (op.getValueHeads() % op.getKeyHeads() != 0)
    return op.emitOpError("needs the ")
           << op.getValueHeads() << " heads of 'v' to be a multiple of the "
           << op.getKeyHeads() << " heads of 'q' and 'k'";
  if (op.getDtBias() && !op.getALog())
    return op.emitOpError("takes 'dt_bias' only together with 'a_log'");
  if (op.getAllowNegEigval() && !op.getBetaSigmoid())
    return op.emitOpError(
        "takes 'allow_neg_eigval' only together with 'beta_sigmoid'");
  return success();
}

LogicalResult ChunkGatedDeltaRuleOp::verify() {
  ShapeChecker shapes(*this);
  if (failed(verifyDeltaRule(*this, shapes)))
    return failure();
  return verifyStates(*this, shapes, "final_state", getFinalState());
}

LogicalResult GatedDeltaRuleBackwardOp::verify() {
  ShapeChecker shapes(*this);
  if (failed(verifyDeltaRule(*this, shapes)))
    return failure();
  return verifyStates(*this, shapes, "d_final_state", getDFinalState());
}

//===----------------------------------------------------------------------===//
// The stages over segments
//===----------------------------------------------------------------------===//

/// What passes from one stage to another must say which mode made it.
static LogicalResult verifyCarriesMode(Operator op, StringRef name,
                                       Value value) {
  if (getMode(value))
    return success();
  return op.emitOpError("needs the type of '")
         << name << "' to have the encoding "
         << DeterminismAttr::get(op.getContext(), op.getDeterminism().getMode())
         << ", got " << value.getType();
}

static LogicalResult verifySummary(DeltaRuleOperator op, ShapeChecker &shapes,
                                   StringRef name, Value state) {
  if (op.getDeterminism().getSegment())
    return op.emitOpError(
        "takes no 'segment', since each of its sequences is one");
  return failure(failed(verifyDeltaRule(op, shapes)) ||
                 failed(verifyStates(op, shapes, name, state)) ||
                 failed(verifyCarriesMode(op, name, state)));
}

LogicalResult DeltaRuleSummaryOp::verify() {
  ShapeChecker shapes(*this);
  return failure(
      failed(verifySummary(*this, shapes, "state", getState())) ||
      failed(shapes.check("transition", getTransition(),
                          {kSequences, kValueHeads, kKeys, kKeys})) ||
      failed(verifyCarriesMode(*this, "transition", getTransition())));
}

LogicalResult DeltaRuleSummaryBackwardOp::verify() {
  ShapeChecker shapes(*this);
  return failure(
      failed(verifySummary(*this, shapes, "d_state", getDState())) ||
      failed(verifyStates(*this, shapes, "d_final_state", getDFinalState())));
}

LogicalResult DeltaRuleFoldOp::verify() {
  Dim rows = kKeys, columns = kValues;
  if (getStateVFirst())
    std::swap(rows, columns);
  ShapeChecker shapes(*this);
  return failure(
      failed(verifyOptions(*this)) ||
      failed(shapes.check("summaries", getSummaries(),
                          {kBatch, kTokens, kValueHeads, rows, columns})) ||
      failed(shapes.check("transitions", getTransitions(),
                          {kBatch, kTokens, kValueHeads, kKeys, kKeys})) ||
      failed(shapes.checkSequences(getCuSeqlens())) ||
      failed(shapes.check("initial_state", getInitialState(),
                          {kSequences, kValueHeads, rows, columns})) ||
      failed(verifyHeadSizes(*this)) ||
      failed(verifyCarriesMode(*this, "summaries", getSummaries())) ||
      failed(verifyCarriesMode(*this, "transitions", getTransitions())));
}
