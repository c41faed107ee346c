// Checks of what only the API can hand an op: strided views, and boundaries
// that the host has not checked.

#ifndef GDN_TEST_UNIT_JIT_ROUGHINPUTS_H
#define GDN_TEST_UNIT_JIT_ROUGHINPUTS_H

#include "Harness.h"

#include <bit>
#include <random>

namespace gdn::test {

inline std::span<std::byte> getBytes(const Tensor &dense) {
  return {static_cast<std::byte *>(dense.data), dense.getBytes()};
}

/// Uniform from `low` to `high`. A bf16 is the upper half of an f32.
inline Tensor makeRandom(Shape shape, DType dtype, float low, float high) {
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

/// The same values at an odd offset and with no unit stride. The gaps are NaN.
inline Tensor scatter(const Tensor &dense) {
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

inline size_t countNans(const Tensor &dense) {
  if (dense.dtype == DType::F32)
    return std::ranges::count_if(dense.getSpan(),
                                 [](float x) { return std::isnan(x); });
  return std::ranges::count_if(
      std::span(static_cast<uint16_t *>(dense.data), dense.getCount()),
      [](uint16_t bits) { return (bits & 0x7fff) > 0x7f80; });
}

/// Also that there is no NaN.
inline void expectSameBits(const std::vector<Tensor> &want,
                           const std::vector<Tensor> &got) {
  for (size_t i = 0; i < want.size(); ++i) {
    EXPECT_EQ(countNans(want[i]), 0U);
    EXPECT_TRUE(std::ranges::equal(getBytes(want[i]), getBytes(got[i])))
        << "result " << i;
  }
}

inline void expectStridesToChangeNoBit(const Program &program,
                                       const std::vector<Tensor> &inputs) {
  std::vector<Tensor> scattered;
  std::ranges::transform(inputs, std::back_inserter(scattered), scatter);
  Invocation dense(program, inputs), strided(program, scattered);
  dense.run();
  strided.run();
  expectSameBits(dense.results, strided.results);
}

/// `makeInputs` gives a row of `tokens`, more than 40, for any boundaries. On
/// the emulator an access out of bounds would be an error.
inline void expectNanFromBadBoundaries(
    const Program &program, int64_t tokens,
    std::vector<Tensor> (*makeInputs)(const std::vector<int64_t> &)) {
  std::vector<int64_t> lateFault(200, 5);
  lateFault.front() = 0;
  lateFault.back() = 4;
  for (const std::vector<int64_t> &boundaries : {{0, tokens + 1},
                                                 {8, tokens},
                                                 {-1, tokens},
                                                 {0, 40, 20, tokens},
                                                 {0, -1, tokens},
                                                 {0, (int64_t(1) << 32) + 64},
                                                 {0, INT64_MAX, INT64_MIN},
                                                 {3},
                                                 lateFault}) {
    SCOPED_TRACE(testing::PrintToString(boundaries));
    Invocation call(program, makeInputs(boundaries));
    call.run({.checkBoundaries = false});
    for (const Tensor &result : call.results)
      EXPECT_EQ(countNans(result), result.getCount());
  }
}

} // namespace gdn::test

#endif // GDN_TEST_UNIT_JIT_ROUGHINPUTS_H
