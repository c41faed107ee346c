// Where a strided tensor lies.

#include "gdn/Runtime/Operand.h"

#include <gtest/gtest.h>

#include <set>

using namespace gdn;

namespace {
/// An f32 matrix at an address that is never read.
struct Matrix {
  static constexpr uintptr_t kStart = 1 << 20;

  Matrix(int64_t rows, int64_t columns, int64_t rowStride, int64_t stride)
      : shape{rows, columns}, strides{rowStride, stride} {}

  std::set<uintptr_t> getAddresses() const {
    std::set<uintptr_t> addresses;
    for (int64_t i = 0; i < shape[0]; ++i)
      for (int64_t j = 0; j < shape[1]; ++j)
        addresses.insert(kStart + 4 * (i * strides[0] + j * strides[1]));
    return addresses;
  }

  std::array<int64_t, 2> shape, strides;
  TensorSpec spec{"x", DType::F32, {kDynamicSize, kDynamicSize}};
  DLTensor tensor{std::bit_cast<void *>(kStart), {kDLCPU, 0},  2,
                  toDLPack(DType::F32),          shape.data(), strides.data()};
  Operand operand{"input", spec, tensor};
};
} // namespace

/// Compares with the list of elements, for all short ranges near the tensor.
static void checkTouches(const Matrix &matrix) {
  std::set<uintptr_t> addresses = matrix.getAddresses();
  ByteRange whole = matrix.operand.getRange();
  ASSERT_EQ(whole.begin, *addresses.begin());
  ASSERT_EQ(whole.end, *addresses.rbegin() + 4);
  for (uintptr_t begin = whole.begin - 8; begin < whole.end + 8; begin += 2)
    for (uintptr_t end = begin + 1; end < begin + 60; end += 3) {
      auto next = addresses.upper_bound(begin - 4);
      bool expected = next != addresses.end() && *next < end;
      ASSERT_EQ(matrix.operand.touches({begin, end}), expected)
          << begin - Matrix::kStart << " to " << end - Matrix::kStart;
    }
}

TEST(Operand, TouchesItsElementsAndNotItsGaps) {
  for (auto [rowStride, stride] : {std::pair(3, 1),
                                   {9, 1},
                                   {20, 4},
                                   {1, 7},
                                   {-9, 2},
                                   {12, -3},
                                   {0, 5},
                                   {1, 1},
                                   {5, 4},
                                   {-7, 7}})
    checkTouches(Matrix(4, 3, rowStride, stride));
}

TEST(Operand, OverlapsItselfExactlyIfTwoElementsShareAnAddress) {
  for (int64_t rows : {1, 2, 4})
    for (int64_t rowStride = -7; rowStride <= 7; ++rowStride)
      for (int64_t stride = -7; stride <= 7; ++stride) {
        Matrix matrix(rows, 3, rowStride, stride);
        ASSERT_EQ(matrix.operand.overlapsItself(),
                  std::ssize(matrix.getAddresses()) < rows * 3)
            << rows << " rows, strides " << rowStride << " and " << stride;
      }
}

TEST(Operand, OverlapsAnotherExactlyIfTheyShareAByte) {
  static constexpr std::pair<int64_t, int64_t> kStrides[] = {
      {3, 1}, {6, 1}, {6, 2}, {-6, 2}, {1, 8}, {0, 5}, {5, 4}};
  for (auto [rowStride, stride] : kStrides)
    for (auto [otherRowStride, otherStride] : kStrides)
      for (int64_t shift = -160; shift <= 160; shift += 2) {
        // The second holds 16-bit values, at twice the strides.
        Matrix matrix(4, 3, rowStride, stride);
        Matrix other(3, 2, otherRowStride, otherStride);
        std::set<uintptr_t> ours = matrix.getAddresses();
        bool expected =
            std::ranges::any_of(other.getAddresses(), [&](uintptr_t address) {
              return ours.contains((address + shift) / 4 * 4);
            });
        other.strides = {2 * otherRowStride, 2 * otherStride};
        other.tensor.dtype = toDLPack(DType::BF16);
        other.tensor.byte_offset = shift;
        ASSERT_EQ(matrix.operand.overlaps(other.operand), expected) << shift;
        ASSERT_EQ(other.operand.overlaps(matrix.operand), expected) << shift;
      }
}

TEST(Operand, LargePoolsMayShareTheirPages) {
  Matrix pool(1'000'000, 3000, 4096, 1), other(1'000'000, 1096, 4096, 1);
  other.tensor.byte_offset = 3000 * 4;
  EXPECT_FALSE(pool.operand.overlaps(other.operand));
  other.tensor.byte_offset += 4;
  EXPECT_TRUE(pool.operand.overlaps(other.operand));
}

TEST(Operand, EmptyTensorsLieNowhere) {
  Matrix empty(0, 3, INT64_MAX, INT64_MIN);
  EXPECT_FALSE(empty.operand.checkType());
  EXPECT_FALSE(empty.operand.touches({0, UINTPTR_MAX}));
  EXPECT_TRUE(empty.operand.hasAlignedRows(16));
}

TEST(Operand, RowsAreAligned) {
  EXPECT_TRUE(Matrix(2, 4, 12, 1).operand.hasAlignedRows(16));
  EXPECT_TRUE(Matrix(2, 4, -4, 1).operand.hasAlignedRows(16));
  EXPECT_FALSE(Matrix(2, 4, 6, 1).operand.hasAlignedRows(16));
  EXPECT_FALSE(Matrix(2, 4, 8, 2).operand.hasAlignedRows(16));
  EXPECT_TRUE(Matrix(1, 4, 7, 1).operand.hasAlignedRows(16));
  EXPECT_TRUE(Matrix(2, 1, 1, 7).operand.hasAlignedRows(4));
  Matrix shifted(2, 4, 4, 1);
  shifted.tensor.byte_offset = 8;
  EXPECT_FALSE(shifted.operand.hasAlignedRows(16));
}
