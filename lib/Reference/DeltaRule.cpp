// The gated delta rule in either form, its backward by the chain rule, and its
// stages over segments.

#include "Operators.h"

#include "llvm/Support/Parallel.h"

using namespace mlir;
using namespace gdn;
using namespace gdn::reference;

static constexpr double kLeastGate = -100, kNormEpsilon = 1e-6;
/// The backward keeps one state in this many, and computes the others again.
static constexpr int64_t kCheckpointTokens = 64;

namespace {
/// What one value head reads of one token, or the gradient of that.
struct Token {
  Vector q, k, v;
  /// One gate, or one for each channel.
  Vector g;
  double beta = 0;
};

/// Of the shape [K, V], row-major.
struct State {
  /// x S
  Vector multiplyLeft(const Vector &x) const {
    Vector product(values.size() / x.size());
    for (size_t i = 0; i < x.size(); ++i)
      addScaled(product, x[i], getRow(i, product.size()));
    return product;
  }
  /// S y
  Vector multiplyRight(const Vector &y) const {
    Vector product(values.size() / y.size());
    for (size_t i = 0; i < product.size(); ++i)
      product[i] = dot(getRow(i, y.size()), y);
    return product;
  }
  /// S += factor * outer(x, y)
  void addOuter(double factor, ArrayRef<double> x, ArrayRef<double> y) {
    for (size_t i = 0; i < x.size(); ++i)
      addScaled({&values[i * y.size()], y.size()}, factor * x[i], y);
  }
  /// Each gate has an equal share of the rows.
  void decay(const Vector &g) {
    size_t size = values.size() / g.size();
    for (size_t i = 0; i < g.size(); ++i) {
      double factor = std::exp(g[i]);
      for (double &value : MutableArrayRef(values).slice(i * size, size))
        value *= factor;
    }
  }
  ArrayRef<double> getRow(size_t i, size_t size) const {
    return {&values[i * size], size};
  }

  Vector values;
};

/// The operands that the ops on tokens have.
class Inputs {
public:
  Inputs(DeltaRuleOperator op, const Environment &values)
      : heads(op.getValueHeads()), group(heads / op.getKeyHeads()),
        scale(op.getScale() ? values.getFloat(op.getScale())
                            : 1 / std::sqrt(op.getKeySize())),
        gates(op.hasChannelGates() ? op.getKeySize() : 1), op(op),
        values(values), aLog(readOrZeros(op.getALog(), heads, values)),
        dtBias(readOrZeros(op.getDtBias(), heads * gates, values)) {}

  /// As the operands hold it.
  Token read(int64_t row, int64_t t, int64_t h) const;
  Token activate(Token token, int64_t h) const;
  /// From the gradient of `activate(given)` to that of `given`. It adds to that
  /// of the head's A_log.
  Token differentiate(const Token &given, Token d, int64_t h,
                      double &dALog) const;

  /// Head `h` of one sequence's `states`, as [K, V] whatever the layout.
  View getHead(const View &states, int64_t h) const {
    return op.getStateVFirst() ? states[h].transposed() : states[h];
  }
  /// Zeros if `states` is absent.
  State readState(Value states, int64_t n, int64_t h) const {
    return {states ? getHead(values.getView(states)[n], h).read()
                   : Vector(op.getKeySize() * op.getValueSize())};
  }

  const int64_t heads, group;
  const double scale;
  /// Of one token and head.
  const int64_t gates;

private:
  /// The fused gate, and its derivatives by its input and by A_log.
  struct Gate {
    double value, slope, rateSlope;
  };
  Gate getGate(double g, int64_t h, int64_t channel) const;

  mutable DeltaRuleOperator op;
  const Environment &values;
  Vector aLog, dtBias;
};
} // namespace

//===----------------------------------------------------------------------===//
// Activations
//===----------------------------------------------------------------------===//

static double softplus(double x) {
  return x > 0 ? x + std::log1p(std::exp(-x)) : std::log1p(std::exp(x));
}

static double getInverseNorm(const Vector &x) {
  return 1 / std::sqrt(dot(x, x) + kNormEpsilon);
}

/// With y = n x: dx = n (dy - y (y . dy)).
static Vector differentiateNorm(const Vector &x, Vector dy) {
  double n = getInverseNorm(x);
  addScaled(dy, -n * n * dot(x, dy), x);
  return times(n, std::move(dy));
}

Token Inputs::read(int64_t row, int64_t t, int64_t h) const {
  auto at = [&](Value operand, int64_t head) {
    return values.getView(operand)[row][t][head].read();
  };
  return {at(op.getQ(), h / group), at(op.getK(), h / group), at(op.getV(), h),
          at(op.getG(), h), at(op.getBeta(), h).front()};
}

Inputs::Gate Inputs::getGate(double g, int64_t h, int64_t channel) const {
  double x = g + dtBias[h * gates + channel], rate = std::exp(aLog[h]);
  if (!op.getLowerBoundAttr())
    return {-rate * softplus(x), -rate * sigmoid(x), -rate * softplus(x)};
  double value = op.getLowerBoundAttr().getValueAsDouble() * sigmoid(rate * x);
  double slope = rate * value * sigmoid(-rate * x);
  return {value, slope, slope == 0 ? 0 : slope * x};
}

Token Inputs::activate(Token token, int64_t h) const {
  if (op.getQkL2norm()) {
    token.q = times(getInverseNorm(token.q), token.q);
    token.k = times(getInverseNorm(token.k), token.k);
  }
  for (auto [channel, g] : llvm::enumerate(token.g)) {
    if (op.getALog())
      g = getGate(g, h, int64_t(channel)).value;
    if (g < kLeastGate)
      g = kLeastGate;
  }
  if (op.getBetaSigmoid())
    token.beta = (op.getAllowNegEigval() ? 2 : 1) * sigmoid(token.beta);
  return token;
}

Token Inputs::differentiate(const Token &given, Token d, int64_t h,
                            double &dALog) const {
  if (op.getQkL2norm()) {
    d.q = differentiateNorm(given.q, d.q);
    d.k = differentiateNorm(given.k, d.k);
  }
  for (int64_t channel = 0; op.getALog() && channel < gates; ++channel) {
    Gate gate = getGate(given.g[channel], h, channel);
    if (!(gate.value <= kLeastGate))
      dALog += d.g[channel] * gate.rateSlope;
    d.g[channel] *= gate.slope;
  }
  if (op.getBetaSigmoid())
    d.beta *= (op.getAllowNegEigval() ? 2 : 1) * sigmoid(given.beta) *
              sigmoid(-given.beta);
  return d;
}

//===----------------------------------------------------------------------===//
// Forward
//===----------------------------------------------------------------------===//

/// v - k S
static Vector getResidual(const State &state, const Token &token) {
  Vector residual = token.v;
  addScaled(residual, -1, state.multiplyLeft(token.k));
  return residual;
}

///     S = exp(g) S
///     S = S + beta outer(k, v - k S)
static void advance(State &state, const Token &token) {
  state.decay(token.g);
  state.addOuter(token.beta, token.k, getResidual(state, token));
}

/// Returns the state after the sequence.
static State run(const Inputs &inputs, Sequence sequence, int64_t h,
                 State state, const View &output) {
  for (int64_t t = sequence.begin; t < sequence.end; ++t) {
    Token token = inputs.activate(inputs.read(sequence.row, t, h), h);
    advance(state, token);
    output[sequence.row][t][h].write(
        times(inputs.scale, state.multiplyLeft(token.q)));
  }
  return state;
}

template <typename Op>
static void computeWithoutPool(Op op, const Environment &values) {
  Inputs inputs(op, values);
  std::vector<Sequence> sequences = getSequences(op, values);
  llvm::parallelFor(0, sequences.size() * inputs.heads, [&](int64_t task) {
    int64_t n = task / inputs.heads, h = task % inputs.heads;
    State state = run(inputs, sequences[n], h,
                      inputs.readState(op.getInitialState(), n, h),
                      values.getView(op.getOutput()));
    if (op.getFinalState())
      inputs.getHead(values.getView(op.getFinalState())[n], h)
          .write(state.values);
  });
}

void reference::compute(ChunkGatedDeltaRuleOp op, Environment &values) {
  computeWithoutPool(op, values);
}

void reference::compute(RecurrentGatedDeltaRuleOp op, Environment &values) {
  if (!op.getPool())
    return computeWithoutPool(op, values);
  Inputs inputs(op, values);
  std::vector<Sequence> sequences = getSequences(op, values);
  std::vector<std::optional<View>> states =
      claimStates(op.getPool(), op.getSlots(), sequences, values);
  llvm::parallelFor(0, sequences.size() * inputs.heads, [&](int64_t task) {
    int64_t n = task / inputs.heads, h = task % inputs.heads;
    if (!states[n])
      return;
    View state = inputs.getHead(*states[n], h);
    state.write(run(inputs, sequences[n], h, {state.read()},
                    values.getView(op.getOutput()))
                    .values);
  });
}

/// From position 0, since a slot's bytes mean nothing here.
void reference::compute(ExtendDeltaRuleOp op, Environment &values) {
  computeWithoutPool(op, values);
  std::vector<Sequence> sequences = getSequences(op, values);
  claimStates(op.getPool(), op.getSlots(), sequences, values);
  auto clear = [](const View &view) { view.write(Vector(view.read().size())); };
  for (auto [n, slot] : llvm::enumerate(values.getView(op.getSlots()).read())) {
    if (slot >= 0 || sequences.empty())
      continue;
    auto [row, begin, end] = sequences[n];
    clear(values.getView(op.getOutput())[row].slice(0, begin, end - begin, 1));
    if (op.getFinalState())
      clear(values.getView(op.getFinalState())[int64_t(n)]);
  }
}

//===----------------------------------------------------------------------===//
// Backward
//===----------------------------------------------------------------------===//

/// Takes `dState` from after the token to before it, and returns the token's
/// gradient. `state` is the one before the token, and `dOutput` has been
/// scaled.
///
///     D = exp(g) S        r = v - k D        S' = D + beta outer(k, r)
///     output = q S'
static Token retreat(State &dState, State state, const Token &token,
                     const Vector &dOutput) {
  state.decay(token.g);
  Vector residual = getResidual(state, token);
  State next = state;
  next.addOuter(token.beta, token.k, residual);

  Token d;
  d.q = next.multiplyRight(dOutput);
  dState.addOuter(1, token.q, dOutput);

  Vector dUpdate = dState.multiplyLeft(token.k);
  d.beta = dot(dUpdate, residual);
  d.v = times(token.beta, dUpdate);
  d.k = times(token.beta, dState.multiplyRight(residual));
  addScaled(d.k, -1, state.multiplyRight(d.v));
  dState.addOuter(-1, token.k, d.v);

  size_t size = state.values.size() / token.g.size();
  for (auto [i, g] : llvm::enumerate(token.g))
    d.g.push_back(g == kLeastGate
                      ? 0
                      : dot(dState.getRow(i, size), state.getRow(i, size)));
  dState.decay(token.g);
  return d;
}

/// Calls `visit` for each token from the last to the first, with the state
/// before that token.
static void walkBack(const Inputs &inputs, Sequence sequence, int64_t h,
                     State state,
                     function_ref<void(int64_t, const State &)> visit) {
  auto pass = [&](int64_t t) {
    advance(state, inputs.activate(inputs.read(sequence.row, t, h), h));
  };
  std::vector<std::pair<int64_t, State>> checkpoints;
  for (int64_t t = sequence.begin; t < sequence.end; pass(t++))
    if ((t - sequence.begin) % kCheckpointTokens == 0)
      checkpoints.emplace_back(t, state);

  for (auto &[first, checkpoint] : llvm::reverse(checkpoints)) {
    state = std::move(checkpoint);
    int64_t end = std::min(first + kCheckpointTokens, sequence.end);
    std::vector<State> states;
    for (int64_t t = first; t < end; pass(t++))
      states.push_back(state);
    for (int64_t t = end; t-- > first;)
      visit(t, states[t - first]);
  }
}

void reference::compute(GatedDeltaRuleBackwardOp op, Environment &values) {
  Inputs inputs(op, values);
  std::vector<Sequence> sequences = getSequences(op, values);
  auto gradients = op.getAllGradients();
  View dOutput = values.getView(op.getDOutput());
  // One row for each sequence, so that no two threads add to one number.
  std::vector<Vector> dALog(sequences.size(), Vector(inputs.heads));
  std::vector<Vector> dDtBias(sequences.size(),
                              Vector(inputs.heads * inputs.gates));

  auto differentiateHead = [&](int64_t n, int64_t h) {
    int64_t row = sequences[n].row;
    State dState = inputs.readState(op.getDFinalState(), n, h);
    auto visit = [&](int64_t t, const State &state) {
      Token given = inputs.read(row, t, h), token = inputs.activate(given, h);
      Token d = retreat(dState, state, token,
                        times(inputs.scale, dOutput[row][t][h].read()));
      d = inputs.differentiate(given, std::move(d), h, dALog[n][h]);
      addScaled({&dDtBias[n][h * inputs.gates], d.g.size()}, 1, d.g);
      values.getView(gradients.q)[row][t][h / inputs.group].add(d.q);
      values.getView(gradients.k)[row][t][h / inputs.group].add(d.k);
      values.getView(gradients.v)[row][t][h].write(d.v);
      values.getView(gradients.g)[row][t][h].write(d.g);
      values.getView(gradients.beta)[row][t][h].write(d.beta);
    };
    walkBack(inputs, sequences[n], h,
             inputs.readState(op.getInitialState(), n, h), visit);
    if (op.getInitialState())
      inputs.getHead(values.getView(gradients.initialState)[n], h)
          .write(dState.values);
  };
  int64_t keyHeads = op.getKeyHeads();
  llvm::parallelFor(0, sequences.size() * keyHeads, [&](int64_t task) {
    for (int64_t member = 0; member < inputs.group; ++member)
      differentiateHead(task / keyHeads,
                        task % keyHeads * inputs.group + member);
  });

  for (size_t n = 0; n < sequences.size(); ++n) {
    if (op.getALog())
      values.getView(gradients.aLog).add(dALog[n]);
    if (op.getDtBias())
      values.getView(gradients.dtBias).add(dDtBias[n]);
  }
}

//===----------------------------------------------------------------------===//
// The stages over segments
//===----------------------------------------------------------------------===//

void reference::compute(DeltaRuleSummaryOp op, Environment &values) {
  Inputs inputs(op, values);
  std::vector<Sequence> sequences = getSequences(op, values);
  int64_t keys = op.getKeySize();
  llvm::parallelFor(0, sequences.size() * inputs.heads, [&](int64_t task) {
    int64_t n = task / inputs.heads, h = task % inputs.heads;
    State state = inputs.readState(op.getInitialState(), n, h);
    State transition{Vector(keys * keys)};
    for (int64_t i = 0; i < keys; ++i)
      transition.values[i * keys + i] = 1;
    for (int64_t t = sequences[n].begin; t < sequences[n].end; ++t) {
      Token token = inputs.activate(inputs.read(sequences[n].row, t, h), h);
      advance(state, token);
      token.v = Vector(keys);
      advance(transition, token);
    }
    values.getView(op.getTransition())[n][h].write(transition.values);
    inputs.getHead(values.getView(op.getState())[n], h).write(state.values);
  });
}

void reference::compute(DeltaRuleSummaryBackwardOp op, Environment &values) {
  Inputs inputs(op, values);
  std::vector<Sequence> sequences = getSequences(op, values);
  View dOutput = values.getView(op.getDOutput());
  llvm::parallelFor(0, sequences.size() * inputs.heads, [&](int64_t task) {
    int64_t n = task / inputs.heads, h = task % inputs.heads;
    auto [row, begin, end] = sequences[n];
    State dState = inputs.readState(op.getDFinalState(), n, h);
    // The state's gradient does not depend on the state.
    State any = inputs.readState({}, n, h);
    for (int64_t t = end; t-- > begin;)
      retreat(dState, any, inputs.activate(inputs.read(row, t, h), h),
              times(inputs.scale, dOutput[row][t][h].read()));
    inputs.getHead(values.getView(op.getDState())[n], h).write(dState.values);
  });
}

void reference::compute(DeltaRuleFoldOp op, Environment &values) {
  std::vector<Sequence> documents = getSequences(op, values);
  int64_t heads = op.getValueHeads(), keys = op.getKeySize();
  llvm::parallelFor(0, documents.size() * heads, [&](int64_t task) {
    int64_t n = task / heads, h = task % heads;
    auto [row, begin, end] = documents[n];
    auto getHead = [&](const View &states) {
      return op.getStateVFirst() ? states[h].transposed() : states[h];
    };
    State state{op.getInitialState()
                    ? getHead(values.getView(op.getInitialState())[n]).read()
                    : Vector(keys * op.getValueSize())};
    for (int64_t step = 0; step < end - begin; ++step) {
      int64_t t = op.getReverse() ? end - 1 - step : begin + step;
      getHead(values.getView(op.getStates())[row][t]).write(state.values);
      State next{getHead(values.getView(op.getSummaries())[row][t]).read()};
      View m = values.getView(op.getTransitions())[row][t][h];
      View columns = op.getReverse() ? m : m.transposed();
      for (int64_t i = 0; step > 0 && i < keys; ++i)
        next.addOuter(1, columns[i].read(), state.getRow(i, op.getValueSize()));
      state = std::move(next);
    }
  });
}
