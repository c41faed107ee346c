// What only the API can hand the delta rule: strided views, and boundaries that
// the host has not checked.

#include "RoughInputs.h"

using namespace gdn;
using namespace gdn::test;

namespace {

constexpr int64_t kTokens = 140, kSize = 32;

const ChunkGatedDeltaRule kRule = {.keyHeads = 1,
                                   .valueHeads = 2,
                                   .keySize = kSize,
                                   .valueSize = kSize,
                                   .initialStateType = DType::F32,
                                   .cuSeqlensType = DType::I64,
                                   .hasFinalState = true,
                                   .qkL2Norm = true,
                                   .betaSigmoid = true};

std::vector<Tensor> makeInputs(const std::vector<int64_t> &boundaries) {
  int64_t count = std::ssize(boundaries) - 1;
  return {makeRandom({1, kTokens, 1, kSize}, DType::BF16, -1, 1),
          makeRandom({1, kTokens, 1, kSize}, DType::BF16, -1, 1),
          makeRandom({1, kTokens, 2, kSize}, DType::BF16, -1, 1),
          makeRandom({1, kTokens, 2}, DType::F32, -0.05F, 0),
          makeRandom({1, kTokens, 2}, DType::BF16, -2, 2),
          makeRandom({count, 2, kSize, kSize}, DType::F32, -1, 1),
          Tensor::of({count + 1}, DType::I64, boundaries)};
}

using DeltaRule = DeviceTest;

TEST_P(DeltaRule, StridesDoNotChangeTheBits) {
  expectStridesToChangeNoBit(compile(kRule), makeInputs({0, 3, kTokens}));
}

TEST_P(DeltaRule, UncheckedBadBoundariesGiveNaNEverywhere) {
  expectNanFromBadBoundaries(compile(kRule), kTokens, makeInputs);
}

TEST_P(DeltaRule, SegmentsTakeStridesAndBadBoundariesToo) {
  ChunkGatedDeltaRule rule = kRule;
  rule.segment = 64;
  Program program = compile(rule);
  expectStridesToChangeNoBit(program, makeInputs({0, 3, kTokens}));
  expectNanFromBadBoundaries(program, kTokens, makeInputs);
}

TEST_P(DeltaRule, SummariesTakeStridesAndBadBoundariesToo) {
  Program program = compile(DeltaRuleSummary{kRule});
  expectStridesToChangeNoBit(program, makeInputs({0, 3, kTokens}));
  expectNanFromBadBoundaries(program, kTokens, makeInputs);
}

TEST_P(DeltaRule, TheFoldTakesStridesAndBadBoundariesToo) {
  auto makeSummaries = [](const std::vector<int64_t> &boundaries) {
    Tensor matrices =
        makeRandom({1, kTokens, 1, 16, 16}, DType::F32, -0.2F, 0.2F);
    return std::vector{
        matrices, matrices,
        Tensor::of({std::ssize(boundaries)}, DType::I64, boundaries)};
  };
  Program program = compile(DeltaRuleFold{.valueHeads = 1,
                                          .keySize = 16,
                                          .valueSize = 16,
                                          .cuSeqlensType = DType::I64});
  expectStridesToChangeNoBit(program, makeSummaries({0, 3, 8}));
  expectNanFromBadBoundaries(program, kTokens, makeSummaries);
}

INSTANTIATE_ON_DEVICES(DeltaRule);

} // namespace
