// The norms along the last dimension.

#include "Operators.h"

using namespace mlir;
using namespace gdn;
using namespace gdn::reference;

namespace {
/// The place of a row in any tensor of the shape [B, T, H, D].
struct Row {
  View operator[](Value tensor) const {
    return values.getView(tensor)[b][t][h];
  }

  const Environment &values;
  int64_t b, t, h;
  double eps;
};
} // namespace

static void forEachRow(NormOperator op, const Environment &values,
                       function_ref<void(const Row &)> visit) {
  View input = values.getView(op.getInput());
  double eps =
      op.getEps() ? values.getFloat(op.getEps()) : NormOperator::kDefaultEps;
  int64_t tokens = input.getSize(1);
  for (int64_t n = 0; n < input.getSize(0) * tokens; ++n)
    for (int64_t h = 0; h < op.getHeads(); ++h)
      visit({values, n / tokens, n % tokens, h, eps});
}

/// x / sqrt(share * sum(x^2) + eps)
static Vector normalize(const Vector &x, double share, double eps) {
  return times(1 / std::sqrt(share * dot(x, x) + eps), x);
}

/// The gradient of `x`, from that of what `normalize` gives.
static Vector differentiate(const Vector &x, Vector d, double share,
                            double eps) {
  double squares = share * dot(x, x) + eps;
  addScaled(d, -share * dot(x, d) / squares, x);
  return times(1 / std::sqrt(squares), std::move(d));
}

void reference::compute(L2NormOp op, Environment &values) {
  forEachRow(op, values, [&](const Row &row) {
    row[op.getOutput()].write(normalize(row[op.getInput()].read(), 1, row.eps));
  });
}

void reference::compute(L2NormBackwardOp op, Environment &values) {
  Value dInput = op.getAllGradients().input;
  forEachRow(op, values, [&](const Row &row) {
    row[dInput].write(differentiate(row[op.getInput()].read(),
                                    row[op.getDOutput()].read(), 1, row.eps));
  });
}

void reference::compute(GatedRmsNormOp op, Environment &values) {
  Vector weight = values.getView(op.getWeight()).read();
  forEachRow(op, values, [&](const Row &row) {
    Vector z = row[op.getGate()].read();
    Vector y = normalize(row[op.getInput()].read(), 1.0 / z.size(), row.eps);
    for (size_t d = 0; d < y.size(); ++d)
      y[d] *= weight[d] * sigmoid(z[d]) * (op.getSigmoid() ? 1 : z[d]);
    row[op.getOutput()].write(y);
  });
}

void reference::compute(GatedRmsNormBackwardOp op, Environment &values) {
  auto gradients = op.getAllGradients();
  Vector weight = values.getView(op.getWeight()).read();
  double share = 1.0 / weight.size();
  forEachRow(op, values, [&](const Row &row) {
    Vector x = row[op.getInput()].read(), z = row[op.getGate()].read();
    Vector dy = row[op.getDOutput()].read(), n = normalize(x, share, row.eps);
    Vector dn = dy, dz = dy, dWeight = dy;
    for (size_t d = 0; d < x.size(); ++d) {
      double s = sigmoid(z[d]), ds = s * sigmoid(-z[d]);
      double a = op.getSigmoid() ? s : z[d] * s;
      dn[d] *= weight[d] * a;
      dz[d] *= weight[d] * n[d] * (op.getSigmoid() ? ds : s + z[d] * ds);
      dWeight[d] *= n[d] * a;
    }
    row[gradients.input].write(differentiate(x, dn, share, row.eps));
    row[gradients.gate].write(dz);
    values.getView(gradients.weight).add(dWeight);
  });
}
