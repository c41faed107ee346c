// The causal convolution, its update and its backward.

#include "Operators.h"

#include "llvm/Support/Parallel.h"

using namespace mlir;
using namespace gdn;
using namespace gdn::reference;

namespace {
/// One sequence of a tensor `[B, T, D]`, and the state `[D, S]` before it.
struct Line {
  /// The channels of token `t` of the sequence, if the state reaches that far
  /// back.
  std::optional<View> find(int64_t t) const {
    if (t >= 0)
      return tokens[sequence.row][sequence.begin + t];
    if (!state || -t > state->getSize(1))
      return std::nullopt;
    int64_t length = state->getSize(1);
    return state->transposed()[(oldest + length + t) % length];
  }
  Vector read(int64_t t) const {
    std::optional<View> token = find(t);
    return token ? token->read() : Vector(tokens.getSize(2));
  }
  void add(int64_t t, const Vector &values) const {
    if (std::optional<View> token = find(t))
      token->add(values);
  }

  View tokens;
  Sequence sequence;
  std::optional<View> state;
  /// The column of the state's oldest token.
  int64_t oldest = 0;
};

struct Filter {
  Filter(ConvOperator op, const Environment &values)
      : width(op.getWidth()), silu(op.getSilu()),
        bias(readOrZeros(op.getBias(), op.getChannels(), values)) {
    for (int64_t w = 0; w < width; ++w)
      taps.push_back(values.getView(op.getWeight()).transposed()[w].read());
  }

  /// The token that tap `w` reads for the output `t`.
  int64_t getSource(int64_t t, int64_t w) const { return t - (width - 1) + w; }

  /// Before the activation.
  Vector getSum(const Line &x, int64_t t) const {
    Vector z = bias;
    for (int64_t w = 0; w < width; ++w) {
      Vector source = x.read(getSource(t, w));
      for (size_t d = 0; d < z.size(); ++d)
        z[d] += taps[w][d] * source[d];
    }
    return z;
  }

  void apply(const Line &x, const View &output) const {
    llvm::parallelFor(0, x.sequence.size(), [&](int64_t t) {
      Vector z = getSum(x, t);
      if (silu)
        for (double &value : z)
          value *= sigmoid(value);
      output[x.sequence.row][x.sequence.begin + t].write(z);
    });
  }

  int64_t width;
  bool silu;
  Vector bias;
  std::vector<Vector> taps;
};
} // namespace

/// `states` may be absent.
static Line getLine(Value tokens, Value states, size_t n, Sequence sequence,
                    const Environment &values) {
  Line line{values.getView(tokens), sequence};
  if (states)
    line.state = values.getView(states)[n];
  return line;
}

/// Writes the last tokens of `x`, the oldest of them to the column `oldest`.
static void writeState(const Line &x, const View &state, int64_t oldest = 0) {
  int64_t length = state.getSize(1);
  // All are read first, since `state` may be that of `x`.
  std::vector<Vector> kept;
  for (int64_t s = 0; s < length; ++s)
    kept.push_back(x.read(x.sequence.size() - length + s));
  for (int64_t s = 0; s < length; ++s)
    state.transposed()[(oldest + s) % length].write(kept[s]);
}

static Vector multiplyEach(Vector a, const Vector &b) {
  for (size_t d = 0; d < a.size(); ++d)
    a[d] *= b[d];
  return a;
}

void reference::compute(CausalConv1dOp op, Environment &values) {
  Filter filter(op, values);
  for (auto [n, sequence] : llvm::enumerate(getSequences(op, values))) {
    Line x = getLine(op.getInput(), op.getInitialState(), n, sequence, values);
    filter.apply(x, values.getView(op.getOutput()));
    if (op.getFinalState())
      writeState(x, values.getView(op.getFinalState())[n]);
  }
}

void reference::compute(CausalConv1dUpdateOp op, Environment &values) {
  Filter filter(op, values);
  std::vector<Sequence> sequences = getSequences(op, values);
  Vector positions =
      readOrZeros(op.getPositions(), std::ssize(sequences), values);
  for (auto [n, state] : llvm::enumerate(
           claimStates(op.getPool(), op.getSlots(), sequences, values))) {
    if (!state)
      continue;
    // In a ring, the next token takes the place of the oldest.
    auto oldest = std::llround(std::fmod(positions[n], state->getSize(1)));
    // Without a past, it is as if the ring held zeros there.
    int64_t size = state->getSize(1);
    for (auto back = int64_t(std::min<double>(positions[n], size));
         op.getFreshAtZero() && back < size; ++back)
      state->transposed()[(oldest + size - 1 - back) % size].write(
          Vector(state->getSize(0)));
    Line x{values.getView(op.getInput()), sequences[n], state, oldest};
    filter.apply(x, values.getView(op.getOutput()));
    writeState(x, *state, op.getPositions() ? oldest + x.sequence.size() : 0);
  }
}

void reference::compute(CausalConv1dBackwardOp op, Environment &values) {
  Filter filter(op, values);
  auto gradients = op.getAllGradients();
  View dWeight = values.getView(gradients.weight).transposed();
  View dy = values.getView(op.getDOutput());

  for (auto [n, sequence] : llvm::enumerate(getSequences(op, values))) {
    Line x = getLine(op.getInput(), op.getInitialState(), n, sequence, values);
    Line dx =
        getLine(gradients.input, gradients.initialState, n, sequence, values);
    for (int64_t t = 0; t < sequence.size(); ++t) {
      Vector dz = dy[sequence.row][sequence.begin + t].read();
      if (filter.silu)
        for (auto [d, z] : llvm::enumerate(filter.getSum(x, t)))
          dz[d] *= sigmoid(z) * (1 + z * sigmoid(-z));
      if (op.getBias())
        values.getView(gradients.bias).add(dz);
      for (int64_t w = 0; w < filter.width; ++w) {
        int64_t source = filter.getSource(t, w);
        dx.add(source, multiplyEach(dz, filter.taps[w]));
        dWeight[w].add(multiplyEach(dz, x.read(source)));
      }
    }
    if (!op.getDFinalState())
      continue;
    View dFinal = values.getView(op.getDFinalState())[n].transposed();
    for (int64_t s = 0, length = dFinal.getSize(0); s < length; ++s)
      dx.add(sequence.size() - length + s, dFinal[s].read());
  }
}
