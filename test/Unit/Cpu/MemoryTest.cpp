// Loads, stores, atomics and the calling convention.

#include "Kernels.h"

#include <numeric>
#include <sys/mman.h>
#include <unistd.h>

using namespace gdn::test;

namespace {

constexpr int64_t kRows = 16, kColumns = 48;

struct Layout {
  int64_t start, rowStride, columnStride;
  int64_t at(int64_t row, int64_t column) const {
    return start + row * rowStride + column * columnStride;
  }
};
/// Dense, misaligned, column-major, spaced out, and backwards.
constexpr Layout kLayouts[] = {
    {0, 48, 1}, {1, 51, 1}, {3, 1, 16}, {0, 150, 3}, {2000, -50, -1}};
constexpr size_t kElements = 2400;
constexpr std::pair<int64_t, int64_t> kExtents[] = {
    {16, 48}, {99, 99}, {0, 48},  {16, -3}, {-1, -1},
    {1, 1},   {5, 17},  {15, 47}, {16, 32}, {INT64_MAX, INT64_MIN}};

const char *const kCopy = R"(
  !m = memref<?x?x$T, strided<[?, ?], offset: ?>>
  tile.kernel @copy(%x: !m, %o: !m, %xr: index, %xc: index, %or: index, %oc: index) {
    %c0 = arith.constant 0 : index
    %t = tile.load %x[%c0, %c0] along [0, 1] valid [%xr, %xc] : !m -> tensor<16x48x$T>
    tile.store %t, %o[%c0, %c0] along [0, 1] valid [%or, %oc] : tensor<16x48x$T> -> !m
  })";

template <typename T>
void checkCopies(const std::string &type) {
  Kernel kernel(fill(kCopy, {{"T", type}}));
  std::vector<T> x(kElements);
  std::iota(x.begin(), x.end(), 1);
  auto check = [&](Layout from, Layout to, std::pair<int64_t, int64_t> read,
                   std::pair<int64_t, int64_t> written) {
    std::vector<T> o(kElements, 9999), expected = o;
    for (int64_t i = 0; i < std::min(kRows, written.first); ++i)
      for (int64_t j = 0; j < std::min(kColumns, written.second); ++j)
        expected[to.at(i, j)] =
            i < read.first && j < read.second ? x[from.at(i, j)] : 0;
    kernel.run(o, {addressOf(x, from.start), kRows, kColumns, from.rowStride,
                   from.columnStride, addressOf(o, to.start), kRows, kColumns,
                   to.rowStride, to.columnStride, read.first, read.second,
                   written.first, written.second});
    EXPECT_TRUE(o == expected)
        << "strides " << from.rowStride << " to " << to.rowStride << ", read "
        << read.first << "x" << read.second << ", written " << written.first
        << "x" << written.second;
  };
  for (Layout layout : kLayouts) {
    for (auto extent : kExtents) {
      check(layout, kLayouts[0], extent, kExtents[0]);
      check(kLayouts[0], layout, kExtents[0], extent);
    }
  }
}

TEST(Memory, CopiesF32) { checkCopies<float>("f32"); }
TEST(Memory, CopiesBF16) { checkCopies<uint16_t>("bf16"); }
TEST(Memory, CopiesF16) { checkCopies<uint16_t>("f16"); }
TEST(Memory, CopiesI32) { checkCopies<int32_t>("i32"); }
TEST(Memory, CopiesI64) { checkCopies<int64_t>("i64"); }

TEST(Memory, ReadsNothingPastTheValidExtent) {
  Kernel kernel(R"(
    tile.kernel @widen(%x: memref<?xbf16>, %o: memref<32xf32>) {
      %c0 = arith.constant 0 : index
      %n = memref.dim %x, %c0 : memref<?xbf16>
      %t = tile.load %x[%c0] along [0] valid [%n] : memref<?xbf16> -> tensor<32xbf16>
      %w = arith.extf %t : tensor<32xbf16> to tensor<32xf32>
      tile.store %w, %o[%c0] along [0] : tensor<32xf32> -> memref<32xf32>
    })");
  size_t page = sysconf(_SC_PAGESIZE);
  void *pages = mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(pages, MAP_FAILED);
  uint16_t *end = static_cast<uint16_t *>(pages) + page / sizeof(uint16_t);
  ASSERT_EQ(mprotect(end, page, PROT_NONE), 0);
  std::fill(end - 32, end, 0x4040);
  for (int64_t n = 0; n <= 32; ++n) {
    Floats o(32, -1), expected(32, 0);
    std::fill_n(expected.begin(), n, 3.0F);
    kernel.run(o, {reinterpret_cast<intptr_t>(end - n), n, addressOf(o)});
    EXPECT_EQ(o, expected);
  }
  munmap(pages, 2 * page);
}

TEST(Memory, OffsetsAre64Bit) {
  Floats x = makeRandom(16, 1), o(16);
  constexpr int64_t kFar = 1LL << 36;
  Kernel(R"(
    tile.kernel @far(%x: memref<?xf32>, %o: memref<16xf32>, %at: index) {
      %c0 = arith.constant 0 : index
      %t = tile.load %x[%at] along [0] : memref<?xf32> -> tensor<16xf32>
      tile.store %t, %o[%c0] along [0] : tensor<16xf32> -> memref<16xf32>
    })")
      .run(o, {addressOf(x) - 4 * kFar, kFar + 16, addressOf(o), kFar});
  EXPECT_EQ(o, x);
}

TEST(Memory, LoadsSeeEarlierStoresOnly) {
  // The first extf comes after a store to what it extends.
  std::vector<uint16_t> x(48, 0x3f80);
  Kernel(R"(
    !m = memref<3x16xbf16>  !t = tensor<16xbf16>  !w = tensor<16xf32>
    tile.kernel @order(%x: !m) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c2 = arith.constant 2 : index
      %two = arith.constant dense<2.0> : !t
      %before = tile.load %x[%c0, %c0] along [1] : !m -> !t
      tile.store %two, %x[%c0, %c0] along [1] : !t -> !m
      %after = tile.load %x[%c0, %c0] along [1] : !m -> !t
      %wide = arith.extf %before : !t to !w
      %negated = arith.negf %wide : !w
      %narrow = arith.truncf %negated : !w to !t
      tile.store %narrow, %x[%c1, %c0] along [1] : !t -> !m
      tile.store %after, %x[%c2, %c0] along [1] : !t -> !m
    })")
      .run(x, {addressOf(x)});
  std::vector<uint16_t> expected(48, 0x4000);
  std::fill_n(&expected[16], 16, 0xbf80);
  EXPECT_EQ(x, expected);
}

TEST(Memory, AtomicAddLosesNothing) {
  constexpr int64_t kPrograms = 5000;
  Floats sums(16 * 64, 1), expected = sums;
  Kernel(R"(
    !m = memref<16x32xf32, strided<[64, 2]>>
    tile.kernel @add(%o: !m) attributes {nondet} {
      %c0 = arith.constant 0 : index
      %c3 = arith.constant 3 : index
      %c21 = arith.constant 21 : index
      %i = tile.iota : tensor<32xi32>
      %f = arith.sitofp %i : tensor<32xi32> to tensor<32xf32>
      %t = tile.broadcast %f axis 0 : tensor<32xf32> -> tensor<16x32xf32>
      tile.atomic_add %t, %o[%c0, %c0] along [0, 1] valid [%c3, %c21] : tensor<16x32xf32> -> !m
    })")
      .run(sums, {addressOf(sums)}, {kPrograms, 1, 1});
  for (int i = 0; i < 3; ++i)
    for (int j = 0; j < 21; ++j)
      expected[i * 64 + j * 2] += static_cast<float>(kPrograms * j);
  EXPECT_EQ(sums, expected);
}

TEST(Memory, SlotsAndProgramIds) {
  Floats o(4 * 3 * 2 * 16);
  // The high half of a float's slot means nothing.
  int64_t scale = std::bit_cast<uint32_t>(0.5F) | (0x1234LL << 32);
  Kernel(R"(
    !m = memref<?x3x?x16xf32>
    tile.kernel @ids(%scale: f32, %o: !m) {
      %c0 = arith.constant 0 : index
      %x = tile.program_id 0
      %y = tile.program_id 1
      %z = tile.program_id 2
      %size = memref.dim %o, %y : !m
      %sum = arith.addi %size, %x : index
      %integer = arith.index_cast %sum : index to i32
      %float = arith.sitofp %integer : i32 to f32
      %scaled = arith.mulf %float, %scale : f32
      %t = tile.splat %scaled : tensor<16xf32>
      tile.store %t, %o[%z, %y, %x, %c0] along [3] : tensor<16xf32> -> !m
    })")
      .run(o, {scale, addressOf(o), 4, 2, 96, 32}, {2, 3, 4});
  const float sizes[] = {4, 3, 2};
  for (size_t i = 0; i < o.size(); ++i)
    ASSERT_EQ(o[i], 0.5F * (sizes[i / 32 % 3] + (i / 16 % 2))) << i;
}

TEST(Memory, PaddingMayBeADivisor) {
  std::vector<int32_t> x{5, 7, -9};
  Kernel(R"(
    !t = tensor<16xi32>
    tile.kernel @divide(%x: memref<3xi32>) {
      %c0 = arith.constant 0 : index
      %c3 = arith.constant 3 : index
      %hundred = arith.constant dense<100> : !t
      %t = tile.load %x[%c0] along [0] valid [%c3] : memref<3xi32> -> !t
      %q = arith.divsi %hundred, %t : !t
      tile.store %q, %x[%c0] along [0] valid [%c3] : !t -> memref<3xi32>
    })")
      .run(x, {addressOf(x)});
  EXPECT_THAT(x, testing::ElementsAre(20, 14, -11));
}

} // namespace
