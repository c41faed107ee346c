#include "Operators.h"

#include "llvm/Support/Parallel.h"

#include <cmath>
#include <numeric>

using namespace mlir;
using namespace gdn;
using namespace gdn::reference;

using Vector = std::vector<double>;

namespace {
/// The tokens from `begin` to `end` of one row of the batch.
struct Sequence {
  int64_t row, begin, end;
};
} // namespace

/// `input` is any operand of the shape [B, T, ...].
template <typename Op>
static std::vector<Sequence> getSequences(Op op, const View &input,
                                          Environment &values) {
  std::vector<Sequence> sequences;
  // A batch of no tokens takes no memory, and so may be of any size.
  if (input.getSize(1) == 0 && !op.getFinalState())
    return sequences;
  std::optional<View> boundaries = values.getViewIfPresent(op.getCuSeqlens());
  if (!boundaries) {
    for (int64_t row = 0; row < input.getSize(0); ++row)
      sequences.push_back({row, 0, input.getSize(1)});
    return sequences;
  }
  Vector edges = boundaries->read();
  for (size_t n = 1; n < edges.size(); ++n)
    sequences.push_back(
        {0, std::llround(edges[n - 1]), std::llround(edges[n])});
  return sequences;
}

/// Both ops give an output shaped like one operand, and may give a state for
/// each sequence.
template <typename Op>
static llvm::Error allocateResults(Op op, const View &like, size_t sequences,
                                   Environment &values) {
  if (llvm::Error error = values.allocate(op.getOutput(), like.getShape()))
    return error;
  if (!op.getFinalState())
    return llvm::Error::success();
  Extents shape(op.getFinalState().getType().getShape());
  shape.front() = static_cast<int64_t>(sequences);
  return values.allocate(op.getFinalState(), shape);
}

/// Zeros for an operand that is absent.
static Vector readOrZeros(const std::optional<View> &view, int64_t size) {
  return view ? view->read() : Vector(size);
}

static double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

static double softplus(double x) {
  return x > 0 ? x + std::log1p(std::exp(-x)) : std::log1p(std::exp(x));
}

//===----------------------------------------------------------------------===//
// Convolution
//===----------------------------------------------------------------------===//

llvm::Error reference::evaluateOperator(CausalConv1dOp op,
                                        Environment &values) {
  View input = values.getView(op.getInput());
  std::vector<Sequence> sequences = getSequences(op, input, values);
  if (llvm::Error error = allocateResults(op, input, sequences.size(), values))
    return error;

  int64_t channels = op.getChannels(), width = op.getWidth();
  Vector weight = values.getView(op.getWeight()).read();
  Vector bias = readOrZeros(values.getViewIfPresent(op.getBias()), channels);
  View output = values.getView(op.getOutput());
  std::optional<View> initial = values.getViewIfPresent(op.getInitialState());
  std::optional<View> final = values.getViewIfPresent(op.getFinalState());

  for (auto [n, sequence] : llvm::enumerate(sequences)) {
    // The channels of token `t` of the row, which may lie before the sequence.
    auto getToken = [&](int64_t t) {
      if (t >= sequence.begin)
        return input[sequence.row][t].read();
      int64_t age = sequence.begin - t;
      if (initial && age <= initial->getSize(2))
        return (*initial)[n].transposed()[initial->getSize(2) - age].read();
      return Vector(channels);
    };

    llvm::parallelFor(sequence.begin, sequence.end, [&](int64_t t) {
      Vector z = bias;
      for (int64_t w = 0; w < width; ++w) {
        Vector x = getToken(t - (width - 1) + w);
        for (int64_t d = 0; d < channels; ++d)
          z[d] += weight[d * width + w] * x[d];
      }
      if (op.getSilu())
        for (double &value : z)
          value *= sigmoid(value);
      output[sequence.row][t].write(z);
    });

    int64_t kept = final ? final->getSize(2) : 0;
    for (int64_t s = 0; s < kept; ++s)
      (*final)[n].transposed()[s].write(getToken(sequence.end - kept + s));
  }
  return llvm::Error::success();
}

//===----------------------------------------------------------------------===//
// Gated delta rule
//===----------------------------------------------------------------------===//

namespace {
/// What one value head reads of one token, after the activations.
struct Token {
  Vector q, k, v;
  double g, beta;
};
} // namespace

static void normalize(Vector &x) {
  double norm =
      std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0) + 1e-6);
  for (double &value : x)
    value /= norm;
}

/// x S, for a row-major state of shape [K, V].
static Vector multiply(const Vector &x, const Vector &state) {
  Vector product(state.size() / x.size());
  for (size_t i = 0; i < x.size(); ++i)
    for (size_t j = 0; j < product.size(); ++j)
      product[j] += x[i] * state[i * product.size() + j];
  return product;
}

///     S = exp(g) S
///     S = S + beta outer(k, v - k S)
static void advance(Vector &state, const Token &token) {
  double decay = std::exp(token.g);
  for (double &value : state)
    value *= decay;
  Vector update = multiply(token.k, state);
  for (size_t j = 0; j < update.size(); ++j)
    update[j] = token.beta * (token.v[j] - update[j]);
  for (size_t i = 0; i < token.k.size(); ++i)
    for (size_t j = 0; j < update.size(); ++j)
      state[i * update.size() + j] += token.k[i] * update[j];
}

llvm::Error reference::evaluateOperator(ChunkGatedDeltaRuleOp op,
                                        Environment &values) {
  View q = values.getView(op.getQ()), k = values.getView(op.getK()),
       v = values.getView(op.getV()), g = values.getView(op.getG()),
       beta = values.getView(op.getBeta());
  std::vector<Sequence> sequences = getSequences(op, v, values);
  if (llvm::Error error = allocateResults(op, v, sequences.size(), values))
    return error;

  int64_t heads = op.getValueHeads(), group = heads / op.getKeyHeads();
  Vector aLog = readOrZeros(values.getViewIfPresent(op.getALog()), heads);
  Vector dtBias = readOrZeros(values.getViewIfPresent(op.getDtBias()), heads);
  double scale = op.getScale() ? values.getFloat(op.getScale())
                               : 1 / std::sqrt(op.getKeySize());

  auto getToken = [&](int64_t row, int64_t t, int64_t h) {
    Token token{q[row][t][h / group].read(), k[row][t][h / group].read(),
                v[row][t][h].read(), g[row][t][h].read().front(),
                beta[row][t][h].read().front()};
    if (op.getQkL2norm()) {
      normalize(token.q);
      normalize(token.k);
    }
    if (op.getALog())
      token.g = -std::exp(aLog[h]) * softplus(token.g + dtBias[h]);
    if (op.getBetaSigmoid())
      token.beta = (op.getAllowNegEigval() ? 2 : 1) * sigmoid(token.beta);
    return token;
  };
  // As [K, V], whatever the layout.
  auto getState = [&](Value states, int64_t n, int64_t h) {
    View state = values.getView(states)[n][h];
    return op.getStateVFirst() ? state.transposed() : state;
  };

  View output = values.getView(op.getOutput());
  llvm::parallelFor(0, sequences.size() * heads, [&](int64_t task) {
    int64_t n = task / heads, h = task % heads;
    auto [row, begin, end] = sequences[n];
    Vector state = op.getInitialState()
                       ? getState(op.getInitialState(), n, h).read()
                       : Vector(op.getKeySize() * op.getValueSize());
    for (int64_t t = begin; t < end; ++t) {
      Token token = getToken(row, t, h);
      advance(state, token);
      Vector o = multiply(token.q, state);
      for (double &value : o)
        value *= scale;
      output[row][t][h].write(o);
    }
    if (op.getFinalState())
      getState(op.getFinalState(), n, h).write(state);
  });
  return llvm::Error::success();
}
