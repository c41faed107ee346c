// The host's view ops, seen through a kernel that copies the view.

#include "Harness.h"

using namespace gdn;
using namespace gdn::test;

namespace {
struct Views : testing::Test {
  /// `ops` make `%source` from `%x`, and may use `%n`, the length of `%size`.
  void compile(const std::string &type, const std::string &ops) {
    program = getSharedJit().compile(withScaleKernel("!x = " + type + R"(
      func.func @view(%x: !x {tile.name = "x"}, %size: memref<?xf32>) -> !dense {
        CONSTANTS
        %n = memref.dim %size, %c0 : memref<?xf32>
      )" + ops + R"(
        SIZES
        %y = tile.workspace(%rows, %columns) : !dense
        tile.launch @scale grid(%down, %across) (%source, %y, %one) : !any, !dense, f32
        return %y : !dense
      })"),
                                     {.device = "cpu"});
  }

  std::vector<float> copy(const Tensor &x, int64_t n = 0) const {
    return Invocation(*program, {x, Tensor({n})}).run().getValues();
  }

  std::optional<Program> program;
  Tensor numbers = Tensor::iota({400});
};
} // namespace

TEST_F(Views, SlicesTakeStepsAndDropDimensions) {
  compile("memref<?x?x?xf32>", R"(
    %slice = memref.subview %x[%n, 1, 2] [2, 1, %n] [3, 1, %n]
        : !x to memref<2x?xf32, strided<[?, ?], offset: ?>>
    %source = memref.cast %slice : memref<2x?xf32, strided<[?, ?], offset: ?>> to !any)");
  Tensor x = numbers.view({7, 2, 9}, {});
  EXPECT_THAT(copy(x, 3), testing::ElementsAre(65, 68, 71, 119, 122, 125));
  EXPECT_THAT(copy(x, 0), testing::IsEmpty());
  EXPECT_REFUSED(
      copy(numbers.view({6, 2, 9}, {}), 3), InvalidArgument,
      "a slice of 'x' along dimension 0 ends too late (7 exceeds 6)");
  EXPECT_REFUSED(copy(numbers.view({7, 1, 9}, {}), 3), InvalidArgument,
                 "along dimension 1 ends too late (2 exceeds 1)");
  EXPECT_REFUSED(copy(numbers.view({7, 2, 8}, {}), 3), InvalidArgument,
                 "along dimension 2 ends too late (9 exceeds 8)");
}

TEST_F(Views, SlicesMayRunBackwards) {
  compile("!any", R"(
    %back = arith.subi %c0, %c1 : index
    %count = memref.dim %x, %c0 : !x
    %source = memref.subview %x[%n, 0] [%count, %n] [%back, 1] : !x to !any)");
  EXPECT_THAT(copy(numbers.view({3, 2}, {}), 2),
              testing::ElementsAre(4, 5, 2, 3, 0, 1));
  EXPECT_REFUSED(copy(numbers.view({3, 2}, {}), 1), InvalidArgument,
                 "a slice of 'x' along dimension 0 starts too early");
}

TEST_F(Views, ExpandNeedsAnExactProduct) {
  compile("memref<?xf32, strided<[?], offset: ?>>", R"(
    %all = memref.dim %x, %c0 : !x
    %groups = arith.divsi %all, %n : index
    %source = memref.expand_shape %x [[0, 1]] output_shape [%groups, %n] : !x into !any)");
  Tensor x = numbers.view({12}, {5}, 1);
  EXPECT_EQ(copy(x, 4), x.getValues());
  EXPECT_REFUSED(copy(x, 5), InvalidArgument,
                 "dimension 0 of 'x' must be the product of the sizes that it "
                 "is split into (12 is not 10)");
}

TEST_F(Views, CollapseNeedsOnlyTheStridesThatMeanSomething) {
  compile("memref<?x?x?x?xf32, strided<[?, ?, ?, ?], offset: ?>>", R"(
    %source = memref.collapse_shape %x [[0, 1, 2], [3]] : !x into !any)");
  for (const Tensor &x : {numbers.view({2, 3, 2, 4}, {60, 20, 10, 2}),
                          numbers.view({2, 1, 3, 4}, {30, 77, 10, 1}),
                          numbers.view({3, 1, 1, 4}, {11, 77, 99, 1}),
                          numbers.view({1, 3, 1, 4}, {77, 11, 99, 1}),
                          numbers.view({2, 3, 2, 0}, {1, 2, 3, 4})})
    EXPECT_EQ(copy(x), x.getValues());
  EXPECT_REFUSED(copy(numbers.view({2, 1, 3, 4}, {31, 77, 10, 1})),
                 InvalidArgument,
                 "'x' is reshaped in place, so the stride of dimension 0 must "
                 "span the dimensions that it is merged with (31 is not 30)");
}

TEST_F(Views, TransposeSwapsSizesAndStrides) {
  compile("!any",
          "%source = memref.transpose %x (i, j) -> (j, i) : !x to !any");
  EXPECT_THAT(copy(numbers.view({2, 3}, {})),
              testing::ElementsAre(0, 3, 1, 4, 2, 5));
}

TEST_F(Views, CastsAreChecked) {
  Program cast = getSharedJit().compile(R"(
    !fixed = memref<?x4xf32, strided<[8, 1]>>
    tile.kernel @use(%x: !fixed) {}
    func.func @cast(%x: memref<?x?xf32> {tile.name = "x"}) {
      %c1 = arith.constant 1 : index
      %fixed = memref.cast %x : memref<?x?xf32> to !fixed
      tile.launch @use grid(%c1) (%fixed) : !fixed
      return
    })",
                                        {.device = "cpu"});
  EXPECT_NO_THROW(cast.run({numbers.view({2, 4}, {8, 1})}, {}));
  EXPECT_NO_THROW(cast.run({numbers.view({1, 4}, {5, 1})}, {}));
  EXPECT_REFUSED(cast.run({numbers.view({2, 5}, {8, 1})}, {}), InvalidArgument,
                 "must have the size that its type gives it (5 is not 4)");
  EXPECT_REFUSED(cast.run({numbers.view({2, 4}, {5, 1})}, {}), InvalidArgument,
                 "must have the stride that its type gives it (5 is not 8)");
}
