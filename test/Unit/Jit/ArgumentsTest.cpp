// Every wrong argument is refused by name before anything is written.

#include "Harness.h"

using namespace gdn;
using namespace gdn::test;

namespace {
struct Arguments : testing::Test {
  void expectRefusal(const std::string &text) {
    EXPECT_REFUSED(call.run(), InvalidArgument, text);
    for (const Tensor &result : original)
      EXPECT_THAT(result.getValues(), testing::Each(0));
    EXPECT_THAT(call.memory, testing::Each(std::byte(0)));
  }

  Invocation call{getSharedJit().compile(getScaleProgram(), {.device = "cpu"}),
                  {Tensor::iota({3, 8}), Tensor::scalar(2)}};
  std::vector<Tensor> original = call.results;
  Tensor &x = call.inputs[0], &factor = call.inputs[1];
  Tensor &y = call.results[0], &z = call.results[1];
};
} // namespace

TEST_F(Arguments, Counts) {
  call.results.pop_back();
  expectRefusal("'scale_and_copy' needs 2 results (y, z), but got 1");
  call.inputs.pop_back();
  expectRefusal("'scale_and_copy' needs 2 inputs (x, factor), but got 1");
  EXPECT_REFUSED(call.program.getSizes(Tensors(nullptr, 2)), InvalidArgument,
                 "the list of inputs is a null pointer");
}

TEST_F(Arguments, Types) {
  z.dtype = DType::I32;
  expectRefusal("result 'z' must be f32, but is i32");
  x.dtype = DType::BF16;
  expectRefusal("input 'x' must be f32, but is bf16");
  for (auto [type, name] : {std::pair(DLDataType{kDLFloat, 64, 1}, "is f64"),
                            {{kDLFloat, 32, 4}, "is f32x4"},
                            {{99, 8, 1}, "is DLPack type 99 of 8 bits"}}) {
    DLTensor odd = x;
    odd.dtype = type;
    EXPECT_REFUSED(call.program.getSizes({odd, factor}), InvalidArgument, name);
  }
}

TEST_F(Arguments, Shapes) {
  y.shape = {3, 7};
  expectRefusal("result 'y' must have the shape [3, 8] for these inputs, but "
                "has [3, 7]");
  factor.shape = {1};
  expectRefusal("input 'factor' must have rank 0, as in [], but has rank 1");
  x.shape = {3, -8};
  expectRefusal("input 'x' has the negative size -8 in dimension 1");
  DLTensor shapeless = x;
  shapeless.shape = nullptr;
  EXPECT_REFUSED(call.program.getSizes({shapeless, factor}), InvalidArgument,
                 "input 'x' has a null pointer for its shape");
}

TEST_F(Arguments, Overflow) {
  x = x.view({3, 8}, {INT64_MAX / 4, 1});
  expectRefusal("input 'x' of shape [3, 8] is too large");
  x.strides = {INT64_MIN, 1};
  expectRefusal("input 'x' of shape [3, 8] is too large");
  x.strides = {INT64_MIN / 32, 1};
  expectRefusal("input 'x' has strides that lead out of the address space");
  x = x.view({int64_t(1) << 32, int64_t(1) << 32}, {0, 0});
  expectRefusal("its offsets overflow 64 bits");
}

TEST_F(Arguments, Places) {
  y.device = {kDLCUDA, 1};
  expectRefusal("result 'y' must be in host memory, but is on cuda:1");
  factor.device = {kDLCUDA, 0};
  expectRefusal("input 'factor' must be in host memory, but is on cuda:0");
  x.device = {kDLMetal, 0};
  expectRefusal("input 'x' must be in host memory, but is on a device of");
}

TEST_F(Arguments, Data) {
  z.data = nullptr;
  expectRefusal("result 'z' has a null pointer for its data");
  y.byteOffset = 4;
  expectRefusal("result 'y' must be aligned to 16 bytes");
  y.strides = {1, 3};
  expectRefusal("result 'y' must be dense, but dimension 0 has the stride 1 "
                "instead of 8");
  x.byteOffset = 2;
  expectRefusal("input 'x' must be aligned to 4 bytes");
  x.data = nullptr;
  expectRefusal("input 'x' has a null pointer for its data");
}

TEST_F(Arguments, Workspace) {
  call.workspace.data = call.memory.data() + 8;
  expectRefusal("the workspace must be aligned to 16 bytes");
  call.workspace.data = nullptr;
  expectRefusal("the workspace is a null pointer");
  --call.workspace.bytes;
  expectRefusal("the workspace has 95 bytes, but these inputs need 96");
}

TEST_F(Arguments, Overlaps) {
  call.workspace.data = x.data;
  expectRefusal("input 'x' overlaps the workspace");
  call.workspace.data = z.data;
  expectRefusal("result 'z' overlaps the workspace");
  call.workspace.data = call.memory.data();
  z = y.view({3, 8}, {}, 20);
  expectRefusal("result 'z' overlaps result 'y'");
  y = x;
  expectRefusal("result 'y' overlaps input 'x'");
}

TEST_F(Arguments, ResultsMayLieInTheGapsOfAnInput) {
  Tensor arena = Tensor::iota({3, 32});
  x = arena.view({3, 8}, {32, 1});
  y = arena.view({3, 8}, {}, 8);
  z = arena.view({3, 8}, {}, 40);
  std::vector<float> expected = x.getValues(2);
  EXPECT_EQ(call.run().getValues(), expected);
}

TEST_F(Arguments, Threads) {
  EXPECT_REFUSED(call.run({.threads = -1}), InvalidArgument, "but is -1");
}

TEST(StaticTypes, FixSizesAndStrides) {
  Program program = getSharedJit().compile(
      "func.func @f(%x: memref<?x8xf32>) { return }", {.device = "cpu"});
  Tensor x({4, 16});
  EXPECT_REFUSED(program.run({x}, {}), InvalidArgument,
                 "input 'arg0' must have the shape [?, 8], but has [4, 16]");
  EXPECT_REFUSED(program.run({x.view({4, 8}, {16, 1})}, {}), InvalidArgument,
                 "input 'arg0' has the stride 16 in dimension 0, but the "
                 "program's memref type fixes it at 8");
  EXPECT_NO_THROW(program.run({x.view({1, 8}, {16, 1})}, {}));
}

TEST(Sizes, AreCheckedAsTheyAreComputed) {
  Program program = getSharedJit().compile(R"(
    func.func @f(%x: memref<?x?xf32> {tile.name = "x"}) -> memref<?xf32> {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %big = arith.constant 0x100000000000000 : index
      %rows = memref.dim %x, %c0 : memref<?x?xf32>
      %columns = memref.dim %x, %c1 : memref<?x?xf32>
      tile.require le %columns, %rows, "'x' cannot be wide"
      %ratio = arith.divsi %rows, %columns : index
      %fewer = arith.subi %ratio, %columns : index
      %size = arith.muli %fewer, %big : index
      %y = tile.workspace(%size) : memref<?xf32>
      return %y : memref<?xf32>
    })",
                                           {.device = "cpu"});
  auto getSizes = [&](Shape shape) {
    return program.getSizes({Tensor(shape)});
  };
  EXPECT_EQ(getSizes({2, 1}).resultShapes[0], Shape{int64_t(1) << 56});
  EXPECT_REFUSED(getSizes({2, 3}), InvalidArgument,
                 "'x' cannot be wide (3 exceeds 2)");
  EXPECT_REFUSED(getSizes({2, 0}), InvalidArgument,
                 "a size in 'f' is divided by zero, 'x' is [2, 0]");
  EXPECT_REFUSED(getSizes({2, 2}), InvalidArgument,
                 "dimension 0 of 'result0' would have a negative size");
  EXPECT_REFUSED(getSizes({40, 1}), InvalidArgument, "overflows 64 bits");
}

TEST(Boundaries, AreCheckedInBothWidths) {
  for (DType dtype : {DType::I32, DType::I64}) {
    Program program = getSharedJit().compile(replaceAll(R"(
      func.func @f(%cu: memref<?xTYPE, strided<[?]>> {tile.name = "cu"}) {
        %limit = arith.constant 9 : index
        tile.require_boundaries %cu, %limit : memref<?xTYPE, strided<[?]>>
        return
      })",
                                                        "TYPE", getName(dtype)),
                                             {.device = "cpu"});
    auto make = [&](std::vector<int32_t> values) {
      return dtype == DType::I32
                 ? Tensor::boundaries(values)
                 : Tensor::of<int64_t>({std::ssize(values)}, dtype,
                                       {values.begin(), values.end()});
    };
    for (const Tensor &good : {make({0}), make({0, 0, 4, 4, 9}), make({0, 8}),
                               make({9, -1, 5, -1, 0}).view({3}, {-2}, 4)})
      EXPECT_NO_THROW(program.run({good}, {}));
    for (const auto &[bad, text] :
         {std::pair(make({}), "input 'cu' must start at 0, but is empty"),
          {make({1, 9}), "input 'cu' must start at 0, but starts at 1"},
          {make({0, 5, 4, 9}), "never decrease, but entry 2 is 4 after 5"},
          {make({0, 10}), "ends at 10, but there are only 9 tokens"}}) {
      EXPECT_REFUSED(program.run({bad}, {}), InvalidArgument, text);
      EXPECT_REFUSED(program.checkHostInputs({bad}), InvalidArgument, text);
      EXPECT_NO_THROW(program.run({bad}, {}, {}, {.checkBoundaries = false}));
    }
  }
}
