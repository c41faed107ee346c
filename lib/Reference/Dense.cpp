// The linear layer and softmax attention.

#include "Operators.h"

#include "llvm/Support/Parallel.h"

using namespace mlir;
using namespace gdn;
using namespace gdn::reference;

void reference::compute(LinearOp op, Environment &values) {
  View input = values.getView(op.getInput()),
       output = values.getView(op.getOutput());
  int64_t tokens = input.getSize(1), size = input.getSize(2);
  Vector weight = values.getView(op.getWeight()).read();
  Vector bias = readOrZeros(op.getBias(), output.getSize(2), values);
  llvm::parallelFor(0, input.getSize(0) * tokens, [&](int64_t task) {
    Vector x = input[task / tokens][task % tokens].read(), y = bias;
    for (size_t o = 0; o < y.size(); ++o)
      y[o] += dot(x, ArrayRef(weight).slice(o * size, size));
    output[task / tokens][task % tokens].write(y);
  });
}

/// `query` and `key` count from the sequence's first key.
static bool isAllowed(MaskAttr mask, int64_t query, int64_t key,
                      bool shareSpan) {
  bool causal = mask.getKind() == MaskKind::Causal;
  int64_t window = mask.getWindow(), chunk = mask.getChunk();
  if (causal && key > query && !shareSpan)
    return false;
  if (window && (causal ? query - key : std::abs(query - key)) >= window)
    return false;
  return !chunk || query / chunk == key / chunk;
}

/// The span that holds each of `rows` rows, or -1.
static std::vector<int64_t> findSpans(const Vector &spans, Sequence rows) {
  std::vector<int64_t> found(rows.size(), -1);
  for (int64_t span = 0; span < std::ssize(spans) / 2; ++span) {
    int64_t start = std::llround(spans[2 * span]);
    int64_t end = std::llround(spans[2 * span + 1]);
    for (int64_t row = std::max(start, rows.begin);
         row < std::min(end, rows.end); ++row)
      found[row - rows.begin] = span;
  }
  return found;
}

/// The sum over `allowed` of softmax(q . k[j]) * v[j].
static Vector attend(const Vector &q, ArrayRef<Vector> k, ArrayRef<Vector> v,
                     ArrayRef<int64_t> allowed) {
  auto scores =
      llvm::map_to_vector(allowed, [&](int64_t j) { return dot(q, k[j]); });
  double highest = *llvm::max_element(scores), total = 0;
  Vector sum(v.front().size());
  for (auto [j, score] : llvm::zip_equal(allowed, scores)) {
    double weight = std::exp(score - highest);
    total += weight;
    addScaled(sum, weight, v[j]);
  }
  return times(1 / total, std::move(sum));
}

void reference::compute(AttentionOp op, Environment &values) {
  View q = values.getView(op.getQ()), k = values.getView(op.getK()),
       v = values.getView(op.getV()), output = values.getView(op.getOutput());
  int64_t heads = q.getSize(2), group = heads / k.getSize(2);
  int64_t earlierKeys = k.getSize(1) - q.getSize(1);
  double scale = op.getScale() ? values.getFloat(op.getScale())
                               : 1 / std::sqrt(q.getSize(3));
  Vector spans = readOrZeros(op.getSpans(), 0, values);

  std::vector<Sequence> sequences = getSequences(op, values);
  llvm::parallelFor(0, sequences.size() * heads, [&](int64_t task) {
    auto [row, begin, end] = sequences[task / heads];
    int64_t h = task % heads;
    std::vector<int64_t> spanOf =
        findSpans(spans, {row, begin, end + earlierKeys});
    std::vector<Vector> keys, rows;
    for (int64_t j = begin; j < end + earlierKeys; ++j) {
      keys.push_back(k[row][j][h / group].read());
      rows.push_back(v[row][j][h / group].read());
    }
    for (int64_t t = begin; t < end; ++t) {
      int64_t i = t - begin + earlierKeys;
      std::vector<int64_t> allowed;
      for (int64_t j = 0; j < std::ssize(keys); ++j)
        if (isAllowed(op.getMask(), i, j,
                      spanOf[i] >= 0 && spanOf[i] == spanOf[j]))
          allowed.push_back(j);
      output[row][t][h].write(
          attend(times(scale, q[row][t][h].read()), keys, rows, allowed));
    }
  });
}
