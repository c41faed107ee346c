// Programs made from the description of one operator.

#include "Harness.h"

#include <cmath>

using namespace gdn;
using namespace gdn::test;
using testing::ElementsAre;

static const CausalConv1d kConv{.channels = 24};
static const ChunkGatedDeltaRule kRule{
    .keyHeads = 1, .valueHeads = 2, .keySize = 16, .valueSize = 32};

template <typename Operator>
static Program compile(const Operator &op) {
  return getSharedJit().compile(op, {.device = "cpu"});
}

static std::vector<std::string> describe(const Program &program) {
  std::vector<std::string> texts;
  for (const auto *specs : {&program.getInputs(), &program.getResults()})
    for (const TensorSpec &spec : *specs) {
      std::string &text = texts.emplace_back(spec.name + " ");
      for (int64_t size : spec.shape)
        text += size == kDynamicSize ? "?x" : std::to_string(size) + "x";
      text += getName(spec.dtype);
    }
  return texts;
}

TEST(Operators, ConvWithEveryOption) {
  CausalConv1d op{.channels = 24,
                  .width = 3,
                  .dtype = DType::F16,
                  .weightType = DType::F32,
                  .biasType = DType::BF16,
                  .initialStateType = DType::F32,
                  .finalStateType = DType::F16,
                  .cuSeqlensType = DType::I64,
                  .stateLength = 5,
                  .silu = true,
                  .deterministic = false};
  EXPECT_THAT(describe(compile(op)),
              ElementsAre("x 1x?x24xf16", "weight 24x3xf32", "bias 24xbf16",
                          "initial_state ?x24x5xf32", "cu_seqlens ?xi64",
                          "y 1x?x24xf16", "final_state ?x24x5xf16"));
}

TEST(Operators, DeltaRuleWithEveryOption) {
  ChunkGatedDeltaRule op = kRule;
  op.gateType = DType::F16;
  op.betaType = op.aLogType = op.initialStateType = DType::F32;
  op.dtBiasType = DType::BF16;
  op.cuSeqlensType = DType::I32;
  op.hasScale = op.hasFinalState = op.qkL2Norm = op.betaSigmoid =
      op.allowNegEigval = op.stateVFirst = true;
  op.tiling = Tiling{"simd", 16, 32, 1};
  EXPECT_THAT(describe(compile(op)),
              ElementsAre("q 1x?x1x16xbf16", "k 1x?x1x16xbf16",
                          "v 1x?x2x32xbf16", "g 1x?x2xf16", "beta 1x?x2xf32",
                          "scale f32", "A_log 2xf32", "dt_bias 2xbf16",
                          "initial_state ?x2x32x16xf32", "cu_seqlens ?xi32",
                          "o 1x?x2x32xbf16", "final_state ?x2x32x16xf32"));
}

TEST(Operators, ABackwardGivesTheGradientsThatAreWanted) {
  CausalConv1dBackward conv{.forward = kConv, .wantsWeight = false};
  conv.forward.biasType = conv.forward.finalStateType = DType::F32;
  EXPECT_THAT(describe(compile(conv)),
              ElementsAre("x ?x?x24xbf16", "weight 24x4xbf16", "bias 24xf32",
                          "dy ?x?x24xbf16", "dfinal_state ?x24x3xf32",
                          "dx ?x?x24xbf16", "dbias 24xf32"));
  conv.wantsX = conv.wantsBias = false;
  EXPECT_REFUSED(compile(conv), InvalidArgument, "at least one input");

  GatedDeltaRuleBackward rule{
      .forward = kRule, .wantsQ = false, .wantsK = false, .wantsG = false};
  rule.forward.aLogType = rule.forward.initialStateType = DType::F32;
  rule.forward.hasFinalState = true;
  EXPECT_THAT(describe(compile(rule)),
              ElementsAre("q ?x?x1x16xbf16", "k ?x?x1x16xbf16",
                          "v ?x?x2x32xbf16", "g ?x?x2xf32", "beta ?x?x2xbf16",
                          "A_log 2xf32", "initial_state ?x2x16x32xf32",
                          "do ?x?x2x32xbf16", "dfinal_state ?x2x16x32xf32",
                          "dv ?x?x2x32xbf16", "dbeta ?x?x2xbf16",
                          "dA_log 2xf32", "dinitial_state ?x2x16x32xf32"));
}

TEST(Operators, DecodeOpsTakeAPool) {
  CausalConv1dUpdate update{kConv, DType::F32, DType::I64, DType::I32};
  update.conv.biasType = DType::F32;
  update.conv.stateLength = 8;
  EXPECT_THAT(describe(compile(update)),
              ElementsAre("x ?x?x24xbf16", "weight 24x4xbf16", "bias 24xf32",
                          "pool ?x24x8xf32", "slots ?xi64", "positions ?xi32",
                          "y ?x?x24xbf16"));
  update.conv.finalStateType = DType::F32;
  EXPECT_REFUSED(compile(update), InvalidArgument, "set 'poolType'");

  RecurrentGatedDeltaRule recurrent{kRule, DType::BF16, DType::I32};
  recurrent.rule.stateVFirst = true;
  EXPECT_THAT(describe(compile(recurrent)),
              ElementsAre("q ?x?x1x16xbf16", "k ?x?x1x16xbf16",
                          "v ?x?x2x32xbf16", "g ?x?x2xf32", "beta ?x?x2xbf16",
                          "pool ?x2x32x16xbf16", "slots ?xi32",
                          "o ?x?x2x32xbf16"));
  recurrent.poolType.reset();
  EXPECT_REFUSED(compile(recurrent), InvalidProgram,
                 "'slots' only together with 'pool'");
}

TEST(Operators, ScaleIsAnArgumentAndNotPartOfTheKey) {
  ChunkGatedDeltaRule op = kRule;
  op.dtype = DType::F32;
  op.hasScale = true;
  Program program = compile(op);
  uint64_t compiles = getSharedJit().getCacheCounters().compiles;
  // With one token, o = scale * (q . k) * beta * v, and q . k is 1240.
  Tensor k = Tensor::iota({1, 1, 1, 16}), v = Tensor::iota({1, 1, 2, 32});
  Tensor beta = Tensor::of<float>({1, 1, 2}, DType::F32, {0.5, 0.5});
  for (float scale : {0.25F, 2.0F})
    EXPECT_EQ(Invocation(program, {k, k, v, Tensor({1, 1, 2}), beta,
                                   Tensor::scalar(scale)})
                  .run()
                  .getValues(),
              v.getValues(scale * 620));
  EXPECT_EQ(getSharedJit().getCacheCounters().compiles, compiles);
}

TEST(Operators, EachFlagReachesTheText) {
  std::set<std::string> texts = {toIR(kRule), toIR(kConv)};
  auto flip = [&](auto op, auto flag) {
    op.*flag = !(op.*flag);
    EXPECT_TRUE(texts.insert(toIR(op)).second) << toIR(op);
  };
  using Rule = ChunkGatedDeltaRule;
  for (auto flag : {&Rule::qkL2Norm, &Rule::betaSigmoid, &Rule::allowNegEigval,
                    &Rule::stateVFirst, &Rule::deterministic})
    flip(kRule, flag);
  for (auto flag : {&CausalConv1d::silu, &CausalConv1d::deterministic})
    flip(kConv, flag);

  using Backward = GatedDeltaRuleBackward;
  Backward backward{kRule};
  backward.forward.aLogType = backward.forward.dtBiasType =
      backward.forward.initialStateType = DType::F32;
  texts.insert(toIR(backward));
  for (auto flag :
       {&Backward::wantsQ, &Backward::wantsK, &Backward::wantsV,
        &Backward::wantsG, &Backward::wantsBeta, &Backward::wantsALog,
        &Backward::wantsDtBias, &Backward::wantsInitialState})
    flip(backward, flag);
}

TEST(Operators, OnlyAnEqualDescriptionIsFoundAgain) {
  Jit jit({.cacheMode = CacheMode::Off});
  auto getOrigin = [&](const CausalConv1d &op) {
    return jit.compile(op, {.device = "cpu"}).getCompileInfo().origin;
  };
  CausalConv1d op = kConv;
  EXPECT_EQ(getOrigin(op), Origin::Compiled);
  EXPECT_EQ(getOrigin(op), Origin::MemoryCache);
  op.biasType = DType::F32;
  EXPECT_EQ(getOrigin(op), Origin::Compiled);
  op.tiling = Tiling();
  EXPECT_THROW(getOrigin(op), Error);
}

TEST(Operators, BadDescriptionsNameTheMember) {
  EXPECT_REFUSED(compile(CausalConv1d()), InvalidArgument,
                 "'channels' must be positive, but is 0");
  EXPECT_REFUSED(compile(CausalConv1d{.channels = 8, .width = 9}),
                 InvalidProgram, "filter width from 2 to 8, got 9");
  EXPECT_REFUSED(compile(CausalConv1d{.channels = 8, .dtype = DType(9)}),
                 InvalidArgument, "9 is not a gdn::DType");
  EXPECT_REFUSED(compile(CausalConv1d{.channels = 8, .tiling = Tiling{"a>"}}),
                 InvalidArgument, "not the name of a kind of tiling");
  ChunkGatedDeltaRule op = kRule;
  op.keyHeads = 3;
  EXPECT_REFUSED(compile(op), InvalidProgram, "multiple of the 3 heads");
  op.valueSize = -1;
  EXPECT_REFUSED(compile(op), InvalidArgument, "'valueSize' must be positive");
}
