// What only the API can hand the delta rule: strided views, and boundaries that
// the host has not checked.

#include "RoughInputs.h"

using namespace gdn;
using namespace gdn::test;

namespace {

constexpr int64_t kTokens = 70, kSize = 32;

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

INSTANTIATE_ON_DEVICES(DeltaRule);

} // namespace
