// The model FLOPs of the gdn ops.

#include "AllowedPairs.h"
#include "Models.h"

#include "gdn/Dialect/Gdn/IR/Gdn.h"

using namespace mlir;

namespace gdn::flops {
namespace {

/// An op's sequences, whether they come as a batch or packed.
class Sequences {
public:
  Sequences(Counter &counter, Operator op)
      : batch(counter.getSize(op->getOperand(0), 0)),
        length(counter.getSize(op->getOperand(0), 1)),
        boundaries(op.getCuSeqlens()),
        count(boundaries ? counter.getSize(boundaries, 0) - 1 : batch),
        counter(counter) {
    counter.noteTokens(op->getOperand(0),
                       boundaries ? Holds::Tokens : Holds::Batch);
    counter.noteTable(boundaries, Holds::Documents);
  }

  Formula getLength(const Formula &number) const {
    return boundaries ? counter.getLength(boundaries, number) : length;
  }

  /// Without padding: rows after the last boundary, and sequences whose slot is
  /// negative. Integers that cannot be read are taken to hold none.
  Formula countTokens(Value slots = {}) const {
    Formula tokens = boundaries ? counter.getElement(boundaries, count, length)
                                : batch * length;
    if (!slots)
      return tokens;
    return tokens - counter.sum(count, [&](const Formula &number) {
      Formula slot = counter.getElement(slots, number, 0);
      return counter.atoms.isLess(slot, 0) * getLength(number);
    });
  }

  const Formula batch, length;
  const Value boundaries;
  const Formula count;

private:
  Counter &counter;
};

struct GdnModel {
  void count(LinearOp op) {
    Value input = op.getInput();
    Formula batch = counter.getSize(input, 0);
    Formula length = counter.getSize(input, 1);
    noteRows(input);
    addWeighted(op, Kind::Linear,
                2 * batch * length * counter.getSize(op.getWeight(), 0) *
                    counter.getSize(op.getWeight(), 1),
                op.getWeight(), input);
  }

  //===--------------------------------------------------------------------===//
  // Attention
  //===--------------------------------------------------------------------===//

  void count(AttentionOp op) {
    Sequences sequences(counter, op);
    counter.noteTable(op.getSpans(), Holds::ImageSpans);
    MaskAttr mask = op.getMask();
    AllowedPairs pairs{counter.atoms, counter.convention,
                       mask.getKind() == MaskKind::Causal, mask.getWindow(),
                       mask.getChunk()};

    Formula cached;
    if (!sequences.boundaries)
      cached = counter.atoms.checkNonnegative(
          counter.getSize(op.getK(), 1) - sequences.length,
          describe(op) + " has fewer keys than queries");
    Formula doubled = counter.sum(sequences.count, [&](const Formula &number) {
      return pairs.countTwice(cached, sequences.getLength(number));
    });
    if (op.getSpans())
      doubled += countSpansTwice(op, sequences, pairs);

    Formula perColumn = doubled * op.getHeads();
    Formula scores = perColumn * op.getKeySize();
    Formula mixing = perColumn * op.getValueSize();
    bool q = needs(op.getQ()), k = needs(op.getK()), v = needs(op.getV());
    add(op, Kind::Attention, scores + mixing,
        (q + k) * scores + ((q || k) + v) * mixing);
  }

  /// A span counts in each sequence that it touches, as far as it lies there.
  Formula countSpansTwice(AttentionOp op, const Sequences &sequences,
                          const AllowedPairs &pairs) {
    Atoms &atoms = counter.atoms;
    Value spans = op.getSpans(), boundaries = sequences.boundaries;
    auto findSequence = [&](const Formula &row) {
      return counter.search(sequences.count + 1, [&](const Formula &number) {
        return atoms.isLess(counter.getElement(boundaries, number), row + 1);
      });
    };
    return counter.sum(counter.getSize(spans, 0), [&](const Formula &span) {
      Formula start = counter.getElement(spans, 2 * span);
      Formula end = counter.getElement(spans, 2 * span + 1);
      if (!boundaries) {
        Formula keys = counter.getSize(op.getK(), 1);
        Formula firstQuery = keys - sequences.length;
        return pairs.countSpanTwice(atoms.max(start, firstQuery),
                                    atoms.min(end, keys));
      }
      Formula first = findSequence(start);
      Formula last = atoms.min(findSequence(end - 1), sequences.count - 1);
      return counter.sum(last - first + 1, [&](const Formula &step) {
        Formula edge = counter.getElement(boundaries, first + step);
        return pairs.countSpanTwice(
            atoms.max(start - edge, 0),
            atoms.min(end - edge, sequences.getLength(first + step)));
      });
    });
  }

  //===--------------------------------------------------------------------===//
  // The convolution
  //===--------------------------------------------------------------------===//

  static Formula getProduct(ConvOperator op, const Formula &tokens) {
    return 2 * tokens * op.getChannels() * op.getWidth();
  }

  void countConv(ConvOperator op, Value slots = {}) {
    addWeighted(op, Kind::Conv1d,
                getProduct(op, Sequences(counter, op).countTokens(slots)),
                op.getWeight(), {op.getInput(), op.getInitialState()});
  }

  void count(CausalConv1dOp op) { countConv(op); }
  void count(CausalConv1dUpdateOp op) { countConv(op, op.getSlots()); }

  void count(CausalConv1dBackwardOp op) {
    auto used = op.getUsedGradients();
    int products = (used.input || used.initialState) + bool(used.weight);
    add(op, Kind::Conv1d,
        products * getProduct(op, Sequences(counter, op).countTokens()), 0);
  }

  //===--------------------------------------------------------------------===//
  // The delta rule
  //===--------------------------------------------------------------------===//

  static Formula getProduct(DeltaRuleOperator op, const Formula &tokens) {
    return 2 * tokens * op.getValueHeads() * op.getKeySize() *
           op.getValueSize();
  }

  /// The key reads the state and writes to it, and the query reads it once.
  int countKeyProducts() const {
    return counter.convention == Convention::Megatron ? 3 : 2;
  }

  /// The other operand of every product depends on all inputs but the query.
  int countGradientProducts(bool query, bool key, bool anyOther) const {
    int keyProducts = countKeyProducts();
    return query + key * keyProducts + (key || anyOther) * (keyProducts + 1);
  }

  void countDeltaRule(DeltaRuleOperator op, Value slots = {}) {
    Formula product = getProduct(op, Sequences(counter, op).countTokens(slots));
    int gradients = countGradientProducts(
        needs(op.getQ()), needs(op.getK()),
        needs({op.getV(), op.getG(), op.getBeta(), op.getALog(), op.getDtBias(),
               op.getInitialState()}));
    add(op, Kind::DeltaRule, (countKeyProducts() + 1) * product,
        gradients * product);
  }

  void count(ChunkGatedDeltaRuleOp op) { countDeltaRule(op); }

  void count(RecurrentGatedDeltaRuleOp op) {
    countDeltaRule(op, op.getSlots());
  }

  void count(ExtendDeltaRuleOp op) { countDeltaRule(op, op.getSlots()); }

  void count(GatedDeltaRuleBackwardOp op) {
    auto used = op.getUsedGradients();
    int products =
        countGradientProducts(bool(used.q), bool(used.k),
                              used.v || used.g || used.beta || used.aLog ||
                                  used.dtBias || used.initialState);
    add(op, Kind::DeltaRule,
        products * getProduct(op, Sequences(counter, op).countTokens()), 0);
  }

  //===--------------------------------------------------------------------===//
  // Ops that only share work out, and so add nothing to a model's count
  //===--------------------------------------------------------------------===//

  void countStage(Operator op) {
    Sequences noted(counter, op);
    add(op, Kind::DeltaRule, 0, 0);
  }

  void count(DeltaRuleSummaryOp op) { countStage(op); }
  void count(DeltaRuleSummaryBackwardOp op) { countStage(op); }
  void count(DeltaRuleFoldOp op) { countStage(op); }
  void count(RoundLimbsOp) {}

  /// Nor does a norm, which has no contraction.
  void count(NormOperator op) {
    noteRows(op.getInput());
    addUnknownExecution(op);
  }

  //===--------------------------------------------------------------------===//
  // Helpers
  //===--------------------------------------------------------------------===//

  bool needs(ArrayRef<Value> values) { return counter.needsGradient(values); }

  /// Without sequences, any lengths will do if one row can hold them.
  void noteRows(Value input) {
    Formula batch = counter.getSize(input, 0);
    bool canPack = batch == 1 || (!batch.getConstant() &&
                                  !counter.getSize(input, 1).getConstant());
    counter.noteTokens(input, canPack ? Holds::Tokens : Holds::Batch);
  }

  void add(Operation *op, Kind kind, const Formula &forward,
           const Formula &gradients) {
    counter.addProducts(kind, forward, gradients);
    addUnknownExecution(op);
  }

  void addUnknownExecution(Operation *op) {
    counter.addUnknownExecution(
        counter.atoms.unknown(describe(op) + " is not lowered to tile"));
  }

  /// A trained weight brings its input's gradient too, needed or not, since
  /// that is how frameworks count a first stage.
  void addWeighted(Operation *op, Kind kind, const Formula &product,
                   Value weight, ArrayRef<Value> inputs) {
    int gradients = needs(weight) ? 2 : needs(inputs);
    add(op, kind, product, gradients * product);
  }

  Counter &counter;
};

/// The sizes of the results follow from the op's signature.
struct SizedModel {
  void count(auto op) {
    GdnModel{counter}.count(op);
    for (OpResult result : op->getResults())
      counter.setSizes(result, inferShape<Formula>(
                                   result, [&](Value operand, unsigned axis) {
                                     return counter.getSize(operand, axis);
                                   }));
  }

  Counter &counter;
};

} // namespace

void attachGdnModels(MLIRContext &context) {
  // Every op of the dialect, so one without a count does not compile.
  Attach<SizedModel,
#define GET_OP_LIST
#include "gdn/Dialect/Gdn/IR/GdnOps.cpp.inc"
         >::to(context);
}

} // namespace gdn::flops
