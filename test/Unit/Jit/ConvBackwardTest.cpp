// The convolution's backward on strided views and unchecked boundaries.

#include "RoughInputs.h"

using namespace gdn;
using namespace gdn::test;

namespace {

constexpr int64_t kTokens = 270, kChannels = 24, kWidth = 4;

const CausalConv1dBackward kBackward = {
    .forward = {.channels = kChannels,
                .width = kWidth,
                .biasType = DType::F32,
                .initialStateType = DType::F32,
                .finalStateType = DType::F32,
                .cuSeqlensType = DType::I64,
                .silu = true}};

std::vector<Tensor> makeInputs(const std::vector<int64_t> &boundaries) {
  int64_t count = std::ssize(boundaries) - 1;
  Shape rows = {1, kTokens, kChannels}, states = {count, kChannels, kWidth - 1};
  return {makeRandom(rows, DType::BF16, -1, 1),
          makeRandom({kChannels, kWidth}, DType::BF16, -1, 1),
          makeRandom({kChannels}, DType::F32, -1, 1),
          makeRandom(states, DType::F32, -1, 1),
          Tensor::of({count + 1}, DType::I64, boundaries),
          makeRandom(rows, DType::BF16, -1, 1),
          makeRandom(states, DType::F32, -1, 1)};
}

using ConvBackward = DeviceTest;

TEST_P(ConvBackward, StridesDoNotChangeTheBits) {
  expectStridesToChangeNoBit(compile(kBackward), makeInputs({0, 2, kTokens}));
}

TEST_P(ConvBackward, UncheckedBadBoundariesGiveNaNEverywhere) {
  expectNanFromBadBoundaries(compile(kBackward), kTokens, makeInputs);
}

// Empty sequences and the padding leave gaps among the leaves of the sums.
TEST_P(ConvBackward, OldContentsOfTheWorkspaceChangeNoBit) {
  std::vector<Tensor> inputs = makeInputs({0, 0, 256, 256, 260, 260});
  Invocation clean(compile(kBackward), inputs),
      used(compile(kBackward), inputs);
  std::ranges::fill(used.memory, std::byte{0xff});
  clean.run();
  used.run();
  expectSameBits(clean.results, used.results);
}

INSTANTIATE_ON_DEVICES(ConvBackward);

} // namespace
