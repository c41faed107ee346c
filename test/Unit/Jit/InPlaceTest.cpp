// Inputs that a run changes, and the checks of slots, positions and spans.

#include "Harness.h"
#include "Interpose.h"

using namespace gdn;
using namespace gdn::test;
using testing::Each;
using testing::ElementsAre;

static constexpr int64_t kChannels = 16;
static const CausalConv1dUpdate kUpdate{
    .conv = {.channels = kChannels, .width = 3, .dtype = DType::F32},
    .slotsType = DType::I32,
    .positionsType = DType::I64};

namespace {
/// Two sequences of one token, on the states 2 and 0 of three.
struct InPlace : DeviceTest {
  Invocation makeCall() const {
    return {compile(kUpdate), {x, weight, pool, slots, positions}};
  }
  void expectRefusal(const std::string &text) const {
    std::vector<float> before = memory.getValues();
    EXPECT_REFUSED(makeCall().run(), InvalidArgument, text);
    EXPECT_EQ(memory.getValues(), before);
  }
  /// Sequence 0 writes to column 1 of its ring, and sequence 1 to column 0.
  void expectUpdate() const {
    std::vector<float> expected = memory.getValues(), tokens = x.getValues();
    for (int64_t channel = 0; channel < kChannels; ++channel) {
      int64_t at = pool.byteOffset / 4 + channel * pool.strides[1];
      expected[at + 2 * pool.strides[0] + pool.strides[2]] = tokens[channel];
      expected[at] = tokens[kChannels + channel];
    }
    makeCall().run();
    EXPECT_EQ(memory.getValues(), expected);
  }
  Tensor getPool(Shape strides, int64_t offset = 0) const {
    return memory.view({3, kChannels, 2}, std::move(strides), offset);
  }

  Tensor memory = Tensor::iota({400});
  Tensor x = Tensor::iota({2, 1, kChannels});
  Tensor weight = Tensor::iota({kChannels, 3});
  Tensor pool = getPool({32, 2, 1});
  Tensor slots = Tensor::boundaries({2, 0});
  Tensor positions = Tensor::of<int64_t>({2}, DType::I64, {5, 0});
};
} // namespace

INSTANTIATE_ON_DEVICES(InPlace);

TEST_P(InPlace, OnlyThePoolChangesWhateverItsStrides) {
  Program program = compile(kUpdate);
  for (const TensorSpec &spec : program.getInputs())
    EXPECT_EQ(spec.isInPlace, spec.name == "pool") << spec.name;
  for (const Tensor &view :
       {getPool({32, 2, 1}), getPool({100, 4, 1}, 2), getPool({32, 1, 16}, 101),
        getPool({-1, 7, -3}, 205)}) {
    pool = view;
    expectUpdate();
  }
}

TEST_P(InPlace, AnotherInputMayLieInThePoolsGaps) {
  pool = getPool({48, 2, 1});
  x = memory.view({2, 1, kChannels}, {48, 0, 1}, 32);
  expectUpdate();
  x = memory.view({2, 1, kChannels}, {52, 0, 1}, 32);
  expectRefusal("input 'pool' is changed in place, but overlaps input 'x'");
}

TEST_P(InPlace, ThePoolOverlapsNothingThatIsWritten) {
  for (const Shape &strides : {Shape{0, 2, 1}, {30, 2, 1}}) {
    pool = getPool(strides);
    expectRefusal("input 'pool' is changed in place, but its strides give two "
                  "elements one address");
  }
  pool = getPool({32, 2, 1});
  Invocation call = makeCall();
  call.results[0] = memory.view({2, 1, kChannels}, {}, 92);
  EXPECT_REFUSED(call.run(), InvalidArgument,
                 "result 'y' overlaps input 'pool'");
}

TEST_P(InPlace, BadSlotsAndPositionsAreRefusedAndTheNextCallWorks) {
  for (int32_t slot : {3, -2}) {
    slots = Tensor::boundaries({0, slot});
    expectRefusal("input 'slots' must hold -1 for padding or one of the pool's "
                  "3 slots, but entry 1 is " +
                  std::to_string(slot));
  }
  slots = Tensor::boundaries({1, 7, 1}).view({2}, {2});
  expectRefusal("but entries 0 and 1 are both 1");
  slots = Tensor::boundaries({-1, -1});
  EXPECT_THAT(makeCall().run().getValues(), Each(0));

  slots = Tensor::boundaries({2, 0});
  Tensor good =
      std::exchange(positions, Tensor::of<int64_t>({2}, DType::I64, {0, -4}));
  expectRefusal("input 'positions' cannot be negative, but entry 1 is -4");
  positions = good;
  expectUpdate();
}

TEST(InPlaceInput, SurvivesTheDiskCacheAndAllocatesNothing) {
  TemporaryFolder folder;
  Jit({.cacheFolder = folder.path}).compile(kUpdate, {.device = "cpu"});
  Program program = Jit({.cacheFolder = folder.path, .threads = 1})
                        .compile(kUpdate, {.device = "cpu"});
  EXPECT_EQ(program.getCompileInfo().origin, Origin::DiskCache);
  EXPECT_TRUE(program.getInputs()[2].isInPlace);

  Invocation call(program, {Tensor({1, 1, kChannels}), Tensor({kChannels, 3}),
                            Tensor({1, kChannels, 2}), Tensor::boundaries({0}),
                            Tensor({1}, DType::I64)});
  std::vector<DLTensor> inputs = toDLPack(call.inputs);
  Sizes sizes = program.getSizes(inputs);
  call.run();
  size_t before = getAllocationCount();
  program.getSizes(inputs, sizes);
  program.run(inputs, {call.results[0]}, call.workspace);
  EXPECT_EQ(getAllocationCount(), before);
  EXPECT_THAT(sizes.resultShapes, ElementsAre(ElementsAre(1, 1, kChannels)));

  *static_cast<int32_t *>(call.inputs[3].data) = 1;
  EXPECT_REFUSED(call.run(), InvalidArgument, "input 'slots' must hold");
}

TEST(Spans, AreCheckedRowByRow) {
  Program program = getSharedJit().compile(R"(
    func.func @f(%spans: memref<?x2xi32, strided<[?, ?]>> {tile.name = "spans", tile.strided}) {
      %c9 = arith.constant 9 : index
      tile.require_spans %spans, %c9 : memref<?x2xi32, strided<[?, ?]>>
      return
    })",
                                           {.device = "cpu"});
  // The starts, and then the ends.
  auto run = [&](const std::vector<int32_t> &columns) {
    program.run({Tensor::boundaries(columns).view({2, 2}, {1, 2})}, {});
  };
  EXPECT_NO_THROW(run({1, 4, 4, 9}));
  EXPECT_REFUSED(run({-1, 4, 4, 9}), InvalidArgument,
                 "'spans' cannot be negative, but entry [0, 0] is -1");
  EXPECT_REFUSED(run({1, 3, 4, 9}), InvalidArgument,
                 "'spans' must never decrease, but entry [1, 0] is 3 after 4");
  EXPECT_REFUSED(run({1, 4, 4, 10}), InvalidArgument,
                 "'spans' ends at 10, but there are only 9 tokens");
}
