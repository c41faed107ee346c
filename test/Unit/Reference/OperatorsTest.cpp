// The reference's gradients against finite differences, and its pools, linear
// layer and attention against values worked out by hand.

#include "Harness.h"

using namespace gdn;
using namespace gdn::reference;

namespace {
/// The function gives two results, and then the gradient of each of its first
/// arguments. The two arguments after those are the results' gradients.
class GradientTest : public ReferenceTest {
protected:
  void expectFiniteDifferences(const Extents &lengths) {
    // In f64, so that the reference rounds nothing.
    for (HostTensor &input : cantFail(makeRandomInputs(function, lengths, 0)))
      inputs.push_back(isFloat(input.getElement())
                           ? cantFail(input.convertTo(Element::F64))
                           : std::move(input));
    std::vector<Result> results = cantFail(evaluate(function, inputs));
    variables = results.size() - 2;
    for (size_t variable = 0; variable < variables; ++variable) {
      Numbers gradient = read(results[2 + variable].values);
      // A direction with no pattern, so that no two errors cancel.
      Numbers direction(gradient.size());
      double expected = 0;
      for (auto [index, step] : llvm::enumerate(direction)) {
        step = std::sin(static_cast<double>(index * index) + 1);
        expected += step * gradient[index];
      }
      constexpr double kStep = 1e-6;
      double slope = (getLoss(variable, direction, kStep) -
                      getLoss(variable, direction, -kStep)) /
                     (2 * kStep);
      EXPECT_GT(std::abs(slope), 1e-3) << "argument " << variable;
      EXPECT_NEAR(expected / slope, 1, 1e-6) << "argument " << variable;
    }
  }

  Numbers getLimits() {
    Numbers limits;
    for (const Result &result : cantFail(evaluate(function, inputs)))
      limits.push_back(result.limit);
    return limits;
  }

private:
  double getLoss(size_t variable, const Numbers &direction, double step) {
    Numbers before = read(inputs[variable]);
    for (auto [index, value] : llvm::enumerate(before))
      inputs[variable].set(index, value + step * direction[index]);
    std::vector<Result> results = cantFail(evaluate(function, inputs));
    for (auto [index, value] : llvm::enumerate(before))
      inputs[variable].set(index, value);
    double loss = 0;
    for (size_t result : {0, 1})
      for (auto [value, weight] : llvm::zip_equal(
               read(results[result].values), read(inputs[variables + result])))
        loss += value * weight;
    return loss;
  }

  std::vector<HostTensor> inputs;
  size_t variables = 0;
};
} // namespace

TEST_F(GradientTest, DeltaRuleWithEveryOptionAndPadding) {
  parse(R"(
    !k = tensor<1x140x2x3xbf16>
    !v = tensor<1x140x4x5xbf16>
    !g = tensor<1x140x4xf32>
    !a = tensor<4xf32>
    !h = tensor<?x4x5x3xf32>
    func.func @f(%q: !k, %k: !k, %v: !v, %g: !g, %b: !g, %a: !a, %dt: !a, %h: !h,
                 %do: !v, %dh: !h, %cu: tensor<?xi32>, %s: f32)
        -> (!v, !h, !k, !k, !v, !g, !g, !a, !a, !h) {
      %o, %f = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %k, %v, %g, %b
          scale(%s) a_log(%a : !a) dt_bias(%dt : !a) initial_state(%h : !h) cu_seqlens(%cu : tensor<?xi32>)
          {qk_l2norm, beta_sigmoid, allow_neg_eigval, state_v_first} : !k, !k, !v, !g, !g -> !v, !h
      %d:8 = gdn.gated_delta_rule_backward #gdn.determinism<det> %q, %k, %v, %g, %b, %do
          scale(%s) a_log(%a : !a) dt_bias(%dt : !a) initial_state(%h : !h) cu_seqlens(%cu : tensor<?xi32>)
          d_final_state(%dh : !h)
          {qk_l2norm, beta_sigmoid, allow_neg_eigval, state_v_first} : !k, !k, !v, !g, !g
      return %o, %f, %d#0, %d#1, %d#2, %d#3, %d#4, %d#5, %d#6, %d#7 : !v, !h, !k, !k, !v, !g, !g, !a, !a, !h
    })");
  expectFiniteDifferences({130, 0, 1, 4});
  EXPECT_THAT(getLimits(), ElementsAre(0.01, 0.01, 0.015, 0.015, 0.015, 0.02,
                                       0.02, 0.02, 0.02, 0.015));
}

TEST_F(GradientTest, PlainRecurrentDeltaRuleOnABatch) {
  parse(R"(
    !k = tensor<?x?x1x3xf16>
    !v = tensor<?x?x1x2xf16>
    !g = tensor<?x?x1xf32>
    !h = tensor<?x1x3x2xf32>
    func.func @f(%q: !k, %k: !k, %v: !v, %g: !g, %b: !g, %do: !v, %dh: !h)
        -> (!v, !h, !k, !k, !v, !g, !g) {
      %o, %f = gdn.recurrent_gated_delta_rule #gdn.determinism<det> %q, %k, %v, %g, %b
          : !k, !k, !v, !g, !g -> !v, !h
      %d:5 = gdn.gated_delta_rule_backward #gdn.determinism<det> %q, %k, %v, %g, %b, %do
          d_final_state(%dh : !h) : !k, !k, !v, !g, !g
      return %o, %f, %d#0, %d#1, %d#2, %d#3, %d#4 : !v, !h, !k, !k, !v, !g, !g
    })");
  expectFiniteDifferences({64, 64});
  EXPECT_THAT(getLimits(),
              ElementsAre(0.005, 0.005, 0.008, 0.008, 0.008, 0.02, 0.02));
}

TEST_F(GradientTest, ConvWithALongState) {
  parse(R"(
    !x = tensor<1x20x3xf32>
    !w = tensor<3x4xf32>
    !b = tensor<3xf32>
    !h = tensor<?x3x5xf32>
    func.func @f(%x: !x, %w: !w, %b: !b, %h: !h, %dy: !x, %df: !h, %cu: tensor<?xi64>)
        -> (!x, !h, !x, !w, !b, !h) {
      %y, %f = gdn.causal_conv1d #gdn.determinism<det> %x, %w bias(%b : !b)
          initial_state(%h : !h) cu_seqlens(%cu : tensor<?xi64>) {silu} : !x, !w -> !x, !h
      %d:4 = gdn.causal_conv1d_backward #gdn.determinism<det> %x, %w, %dy bias(%b : !b)
          initial_state(%h : !h) d_final_state(%df : !h) cu_seqlens(%cu : tensor<?xi64>) {silu} : !x, !w
      return %y, %f, %d#0, %d#1, %d#2, %d#3 : !x, !h, !x, !w, !b, !h
    })");
  expectFiniteDifferences({12, 0, 1, 4});
  EXPECT_THAT(getLimits(), Each(1e-4));
}

static constexpr const char *kRing = R"(
    !x = tensor<?x?x1xf32>
    !i = tensor<?xi32>
    !p = memref<?x1x3xbf16>
    func.func @f(%x: !x, %w: tensor<1x3xf32>, %pool: !p, %slots: !i, %positions: !i) -> !x {
      %y = gdn.causal_conv1d_update #gdn.determinism<det> %x, %w pool(%pool : !p)
          slots(%slots : !i) positions(%positions : !i) : !x, tensor<1x3xf32>
      return %y : !x
    })";

TEST_F(ReferenceTest, ARingInAPool) {
  parse(kRing);
  HostTensor inputs[] = {make(Element::F32, {2, 2, 1}, {9, 9, 4, 5}),
                         make(Element::F32, {1, 3}, {100, 10, 1}),
                         make(Element::BF16, {2, 1, 3}, {NAN, 7, 7, 2, 3, 1}),
                         make(Element::I32, {2}, {-1, 1}),
                         make(Element::I32, {2}, {0, 5})};
  std::vector<Result> results = cantFail(evaluate(function, inputs));
  EXPECT_THAT(read(results[0].values), ElementsAre(0, 0, 234, 345));
  EXPECT_THAT(read(results[1].values, 1), ElementsAre(7, 7, 5, 3, 4));
  EXPECT_THAT(read(inputs[2], 3), ElementsAre(2, 3, 1));
  EXPECT_EQ(results[1].limit, 0.01);

  // A state that no sequence owns may hold anything, but may not change, and
  // does not dilute the error of the others.
  auto judge = [&](const Numbers &pool) {
    return compare(make(Element::F32, {2, 1, 3}, pool), results[1]);
  };
  EXPECT_TRUE(judge({NAN, 7, 7, 5, 3, 4}).passes());
  EXPECT_FALSE(judge({NAN, 7, 7.001, 5, 3, 4}).passes());
  EXPECT_DOUBLE_EQ(judge({NAN, 7, 7, 5, 3, 5}).error, 1 / std::sqrt(50));
}

TEST_F(ReferenceTest, RandomSlotsAreDistinctAndOneIsPadding) {
  parse(kRing);
  std::vector<HostTensor> inputs =
      cantFail(makeRandomInputs(function, {2, 2, 2, 2}, 0));
  EXPECT_THAT(inputs[2].getShape(), ElementsAre(6, 1, 3));
  EXPECT_THAT(read(inputs[3]), AllOf(SizeIs(4), Contains(-1),
                                     IsSubsetOf({-1, 0, 1, 2, 3, 4, 5})));
  EXPECT_THAT(read(inputs[4]), AllOf(SizeIs(4), Each(Ge(0)), Contains(Gt(3))));
}

TEST_F(ReferenceTest, LinearByHand) {
  parse(R"(
    func.func @f(%x: tensor<1x1x2xf32>, %w: tensor<3x2xf32>, %b: tensor<3xf32>) -> tensor<1x1x3xf32> {
      %y = gdn.linear #gdn.determinism<det> %x, %w bias(%b : tensor<3xf32>)
          : tensor<1x1x2xf32>, tensor<3x2xf32> -> tensor<1x1x3xf32>
      return %y : tensor<1x1x3xf32>
    })");
  HostTensor inputs[] = {make(Element::F32, {1, 1, 2}, {10, 1}),
                         make(Element::F32, {3, 2}, {1, 2, 3, 4, 5, 6}),
                         make(Element::F32, {3}, {100, 200, 300})};
  EXPECT_THAT(read(cantFail(evaluate(function, inputs))[0].values),
              ElementsAre(112, 234, 356));
}

TEST_F(ReferenceTest, AttentionWithEqualScoresAveragesWhatItSees) {
  parse(R"(
    !q = tensor<1x4x1x1xf32>
    !k = tensor<1x5x1x1xf32>
    func.func @f(%q: !q, %v: !k, %spans: tensor<?x2xi32>) -> (!q, !q, !q) {
      %a = gdn.attention #gdn.determinism<det> #gdn.mask<causal, window = 2> %q, %v, %v
          spans(%spans : tensor<?x2xi32>) : !q, !k, !k -> !q
      %b = gdn.attention #gdn.determinism<det> #gdn.mask<bidirectional, window = 2> %q, %v, %v
          : !q, !k, !k -> !q
      %c = gdn.attention #gdn.determinism<det> #gdn.mask<causal, chunk = 3> %q, %v, %v
          : !q, !k, !k -> !q
      return %a, %b, %c : !q, !q, !q
    })");
  HostTensor inputs[] = {make(Element::F32, {1, 4, 1, 1}, {}),
                         make(Element::F32, {1, 5, 1, 1}, {0, 1, 2, 3, 4}),
                         make(Element::I32, {1, 2}, {1, 4})};
  std::vector<Result> results = cantFail(evaluate(function, inputs));
  EXPECT_THAT(read(results[0].values),
              Pointwise(DoubleEq(), {1.5, 2., 2.5, 3.5}));
  EXPECT_THAT(read(results[1].values),
              Pointwise(DoubleEq(), {1., 2., 3., 3.5}));
  EXPECT_THAT(read(results[2].values),
              Pointwise(DoubleEq(), {0.5, 1., 3., 3.5}));
  EXPECT_THAT(read(cantFail(makeRandomInputs(function, {4}, 0))[2]),
              ElementsAre(1, 4));
}
