// What only the API can hand the delta rule: strided views, and boundaries that
// the host has not checked.

#include "Harness.h"

#include <bit>
#include <random>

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

std::span<std::byte> getBytes(const Tensor &dense) {
  return {static_cast<std::byte *>(dense.data), dense.getBytes()};
}

/// Uniform from `low` to `high`. A bf16 is the upper half of an f32.
Tensor makeRandom(Shape shape, DType dtype, float low, float high) {
  static std::mt19937 engine;
  Tensor tensor(std::move(shape), dtype);
  size_t size = getByteSize(dtype);
  for (size_t i = 0; i < tensor.getCount(); ++i) {
    auto bytes = std::bit_cast<std::array<std::byte, 4>>(
        std::uniform_real_distribution(low, high)(engine));
    std::copy(bytes.end() - size, bytes.end(), &getBytes(tensor)[i * size]);
  }
  return tensor;
}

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

/// The same values at an odd offset and with no unit stride. The gaps are NaN.
Tensor scatter(const Tensor &dense) {
  Tensor wide({2 * int64_t(dense.getCount()) + 1}, dense.dtype);
  std::ranges::fill(getBytes(wide), std::byte{0xff});
  size_t size = getByteSize(dense.dtype);
  for (size_t i = 0; i < dense.getCount(); ++i)
    std::copy_n(&getBytes(dense)[i * size], size,
                &getBytes(wide)[(2 * i + 1) * size]);
  Shape strides(dense.shape.size());
  std::exclusive_scan(dense.shape.rbegin(), dense.shape.rend(),
                      strides.rbegin(), int64_t(2), std::multiplies());
  return wide.view(dense.shape, strides, 1);
}

size_t countNans(const Tensor &dense) {
  if (dense.dtype == DType::F32)
    return std::ranges::count_if(dense.getSpan(),
                                 [](float x) { return std::isnan(x); });
  return std::ranges::count_if(
      std::span(static_cast<uint16_t *>(dense.data), dense.getCount()),
      [](uint16_t bits) { return (bits & 0x7fff) > 0x7f80; });
}

using DeltaRule = DeviceTest;

TEST_P(DeltaRule, StridesDoNotChangeTheBits) {
  std::vector<Tensor> inputs = makeInputs({0, 3, kTokens}), scattered;
  std::ranges::transform(inputs, std::back_inserter(scattered), scatter);
  Invocation dense(compile(kRule), inputs), strided(compile(kRule), scattered);
  dense.run();
  strided.run();
  for (size_t i = 0; i < dense.results.size(); ++i) {
    EXPECT_EQ(countNans(dense.results[i]), 0U);
    EXPECT_TRUE(std::ranges::equal(getBytes(dense.results[i]),
                                   getBytes(strided.results[i])))
        << "result " << i;
  }
}

// On the emulator an access out of bounds would be an error.
TEST_P(DeltaRule, UncheckedBadBoundariesGiveNaNEverywhere) {
  std::vector<int64_t> lateFault(200, 5);
  lateFault.front() = 0;
  lateFault.back() = 4;
  for (const std::vector<int64_t> &boundaries : {{0, kTokens + 1},
                                                 {8, kTokens},
                                                 {-1, kTokens},
                                                 {0, 40, 20, kTokens},
                                                 {0, -1, kTokens},
                                                 {0, (int64_t(1) << 32) + 64},
                                                 {0, INT64_MAX, INT64_MIN},
                                                 {3},
                                                 lateFault}) {
    SCOPED_TRACE(testing::PrintToString(boundaries));
    Invocation call(compile(kRule), makeInputs(boundaries));
    call.run({.checkBoundaries = false});
    for (const Tensor &result : call.results)
      EXPECT_EQ(countNans(result), result.getCount());
  }
}

INSTANTIATE_ON_DEVICES(DeltaRule);

} // namespace
