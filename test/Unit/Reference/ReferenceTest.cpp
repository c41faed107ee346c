// test/python compares the reference with an independent one on every option.
// Here are values worked out by hand, the limits and the random inputs.

#include "Harness.h"

using namespace gdn;
using namespace gdn::reference;

TEST_F(ReferenceTest, DeltaRuleByHand) {
  parse(R"(
    !v = tensor<1x2x1x1xf32>
    !s = tensor<1x2x1xf32>
    func.func @f(%qk: !v, %v: !v, %g: !s, %b: !s) -> (!v, tensor<1x1x1x1xf32>) {
      %o, %h = gdn.chunk_gated_delta_rule #gdn.determinism<det> %qk, %qk, %v, %g, %b
          : !v, !v, !v, !s, !s -> !v, tensor<1x1x1x1xf32>
      return %o, %h : !v, tensor<1x1x1x1xf32>
    })");
  HostTensor inputs[] = {make(Element::F32, {1, 2, 1, 1}, {1, 0.5}),
                         make(Element::F32, {1, 2, 1, 1}, {8, 3}),
                         make(Element::F32, {1, 2, 1}, {0, -std::log(2)}),
                         make(Element::F32, {1, 2, 1}, {0.5, 0.25})};
  // S = 0.5 * 8 = 4, which decays to 2, and then S = 2 + 0.25 * 0.5 * (3 - 1).
  std::vector<Result> results = cantFail(evaluate(function, inputs));
  EXPECT_THAT(read(results[0].values),
              Pointwise(DoubleNear(1e-7), {4., 1.125}));
  EXPECT_NEAR(results[1].values.get(0), 2.25, 1e-7);
}

TEST_F(ReferenceTest, OnlyWhatTheNextOpReadsIsRounded) {
  parse(R"(
    !x = tensor<1x2x1xbf16>
    !w = tensor<1x2xf32>
    func.func @f(%x: !x, %w: !w) -> (!x, !x) {
      %y = gdn.causal_conv1d #gdn.determinism<det> %x, %w : !x, !w -> !x
      %z = gdn.causal_conv1d #gdn.determinism<det> %y, %w : !x, !w -> !x
      return %y, %z : !x, !x
    })");
  HostTensor inputs[] = {make(Element::BF16, {1, 2, 1}, {256, 1}),
                         make(Element::F32, {1, 2}, {1, 1})};
  std::vector<Result> results = cantFail(evaluate(function, inputs));
  EXPECT_THAT(read(results[0].values), ElementsAre(256, 257));
  EXPECT_THAT(read(results[1].values), ElementsAre(256, 512));
}

TEST_F(ReferenceTest, ViewsWithAndWithoutACopy) {
  parse(R"(
    func.func @f(%x: tensor<2x?xf32>) -> (tensor<?xf32>, tensor<?x2xf32>) {
      %c1 = arith.constant 1 : index
      %c2 = arith.constant 2 : index
      %n = tensor.dim %x, %c1 : tensor<2x?xf32>
      %half = arith.divsi %n, %c2 : index
      %odd = tensor.extract_slice %x[0, 1] [2, %half] [1, 2] : tensor<2x?xf32> to tensor<2x?xf32>
      %flat = tensor.collapse_shape %odd [[0, 1]] : tensor<2x?xf32> into tensor<?xf32>
      %row = tensor.extract_slice %x[1, 1] [1, 4] [1, 1] : tensor<2x?xf32> to tensor<4xf32>
      %pairs = tensor.expand_shape %row [[0, 1]] output_shape [2, 2] : tensor<4xf32> into tensor<2x2xf32>
      %any = tensor.cast %pairs : tensor<2x2xf32> to tensor<?x2xf32>
      return %flat, %any : tensor<?xf32>, tensor<?x2xf32>
    })");
  std::vector<Result> results = cantFail(evaluate(
      function, make(Element::F32, {2, 5}, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9})));
  EXPECT_THAT(read(results[0].values), ElementsAre(1, 3, 6, 8));
  EXPECT_THAT(read(results[1].values), ElementsAre(6, 7, 8, 9));
  EXPECT_THAT(results[1].values.getShape(), ElementsAre(2, 2));

  EXPECT_THAT(
      toString(evaluate(function, make(Element::F32, {2, 4}, {})).takeError()),
      HasSubstr("on line 9 takes 4 positions from 1 on, along an axis of 4"));
}

TEST_F(ReferenceTest, TheLimitFollowsTheNarrowestOpOnTheWay) {
  parse(R"(
    !h = tensor<1x4x1xf16>
    !f = tensor<1x4x1xf32>
    !w = tensor<1x2xbf16>
    !v = tensor<1x4x1x1xf32>
    func.func @f(%h: !h, %f: !f, %w: !w, %v: !v) -> (!f, tensor<1x1x1xbf16>, !v, !v) {
      %y, %state = gdn.causal_conv1d #gdn.determinism<det> %f, %w : !f, !w -> !f, tensor<1x1x1xbf16>
      %beta = gdn.causal_conv1d #gdn.determinism<det> %h, %w : !h, !w -> !h
      %a = gdn.chunk_gated_delta_rule #gdn.determinism<det> %v, %v, %v, %f, %beta : !v, !v, !v, !f, !h -> !v
      %b = gdn.chunk_gated_delta_rule #gdn.determinism<det> %v, %v, %v, %f, %h : !v, !v, !v, !f, !h -> !v
      return %y, %state, %a, %b : !f, tensor<1x1x1xbf16>, !v, !v
    })");
  Numbers limits;
  for (const Result &result : cantFail(
           evaluate(function, cantFail(makeRandomInputs(function, {}, 0)))))
    limits.push_back(result.limit);
  EXPECT_THAT(limits, ElementsAre(1e-4, 0.01, 0.005, 1e-4));
}

TEST(CompareTest, ErrorIsRelativeAndNothingOddPasses) {
  auto judge = [](const Numbers &got, const Numbers &want) {
    return compare(make(Element::F32, {std::ssize(got)}, got),
                   {make(Element::F64, {std::ssize(want)}, want), 0.1});
  };
  EXPECT_DOUBLE_EQ(judge({3, 4.25}, {3, 4}).error, 0.05);
  EXPECT_TRUE(judge({3, 4.25}, {3, 4}).passes());
  EXPECT_FALSE(judge({3, 5}, {3, 4}).passes());
  EXPECT_TRUE(judge({}, {}).passes());
  EXPECT_TRUE(judge({0}, {0}).passes());
  EXPECT_FALSE(judge({1e-20}, {0}).passes());
  for (double odd : {NAN, INFINITY}) {
    EXPECT_FALSE(judge({odd}, {1}).passes());
    EXPECT_FALSE(judge({1}, {odd}).passes());
    EXPECT_FALSE(judge({odd}, {odd}).passes());
  }
}

static constexpr const char *kFused = R"(
    !x = tensor<1x?x2x4x16xf32>
    !v = tensor<1x?x4x16xf32>
    !s = tensor<1x?x4xf32>
    !h = tensor<?x4x16x16xf32>
    func.func @f(%x: !x, %g: !s, %b: !s, %h: !h, %cu: tensor<?xi32>, %scale: f32) -> !v {
      %c1 = arith.constant 1 : index
      %t = tensor.dim %x, %c1 : !x
      %k = tensor.extract_slice %x[0, 0, 0, 0, 0] [1, %t, 1, 4, 16] [1, 1, 1, 1, 1] : !x to !v
      %v = tensor.extract_slice %x[0, 0, 1, 0, 0] [1, %t, 1, 4, 16] [1, 1, 1, 1, 1] : !x to !v
      %o = gdn.chunk_gated_delta_rule #gdn.determinism<det> %k, %k, %v, %g, %b scale(%scale)
          initial_state(%h : !h) cu_seqlens(%cu : tensor<?xi32>) : !v, !v, !v, !s, !s -> !v
      return %o : !v
    })";

TEST_F(ReferenceTest, RandomInputsFollowTheirRoles) {
  parse(kFused);
  std::vector<HostTensor> inputs =
      cantFail(makeRandomInputs(function, {70, 0, 30}, 0));
  EXPECT_THAT(inputs[0].getShape(), ElementsAre(1, 100, 2, 4, 16));
  EXPECT_THAT(inputs[3].getShape(), ElementsAre(3, 4, 16, 16));
  EXPECT_THAT(read(inputs[4]), ElementsAre(0, 70, 70, 100));
  for (int64_t token = 0; token < 100; ++token) {
    EXPECT_NEAR(getNorm(inputs[0], token * 128 + 48, 16), 1, 1e-6);
    EXPECT_GT(getNorm(inputs[0], token * 128 + 64, 16), 1.5);
  }
  EXPECT_THAT(read(inputs[1]), Each(Le(0)));
  // What is left of a state after 100 tokens.
  auto getMemory = [&](int64_t head) {
    return std::exp(llvm::sum_of(read(inputs[1], head, 4)));
  };
  EXPECT_GT(getMemory(0), 0.05);
  EXPECT_GT(getMemory(1), 0.5);
  EXPECT_LT(getMemory(3), 1e-20);
  EXPECT_THAT(read(inputs[2]), Each(AllOf(Gt(0), Lt(1))));
  // Not the default of 0.25, or a scale that is ignored would pass.
  EXPECT_THAT(inputs[5].get(0), AllOf(Gt(0.3), Le(0.5)));
}

TEST_F(ReferenceTest, KeysFromAConvolutionKeepTheRecurrenceStable) {
  parse(R"(
    !x = tensor<1x?x64xf32>
    !v = tensor<1x?x1x64xf32>
    !s = tensor<1x?x1xf32>
    func.func @f(%x: !x, %w: tensor<64x4xf32>, %g: !s, %b: !s) -> !v {
      %y = gdn.causal_conv1d #gdn.determinism<det> %x, %w : !x, tensor<64x4xf32> -> !x
      %c1 = arith.constant 1 : index
      %t = tensor.dim %y, %c1 : !x
      %k = tensor.expand_shape %y [[0], [1], [2, 3]] output_shape [1, %t, 1, 64] : !x into !v
      %o = gdn.chunk_gated_delta_rule #gdn.determinism<det> %k, %k, %k, %g, %b : !v, !v, !v, !s, !s -> !v
      return %o : !v
    })");
  std::vector<Result> results = cantFail(
      evaluate(function, cantFail(makeRandomInputs(function, {500}, 0))));
  EXPECT_THAT(read(results[0].values), Each(AllOf(Gt(-1), Lt(1))));
  EXPECT_THAT(getRefusal({5, 5}), HasSubstr("a batch of 1, but there are 2"));
}

TEST_F(ReferenceTest, LengthsMustFitStaticSizes) {
  parse(R"(
    !x = tensor<1x10x1xf32>
    func.func @f(%x: !x, %w: tensor<1x2xf32>, %cu: tensor<3xi32>) -> !x {
      %y = gdn.causal_conv1d #gdn.determinism<det> %x, %w cu_seqlens(%cu : tensor<3xi32>)
          : !x, tensor<1x2xf32> -> !x
      return %y : !x
    })");
  EXPECT_EQ(getRefusal({4, 5}), "");
  EXPECT_THAT(getRefusal({4, 7}), HasSubstr("add up to 11"));
  EXPECT_THAT(getRefusal({4}), HasSubstr("takes 2 sequences"));
  EXPECT_THAT(getRefusal({4, -1}), HasSubstr("-1 is out of range"));
  EXPECT_THAT(getRefusal({}), HasSubstr("'arg2' depends on"));
}
