// What only the API can hand the ops on pools: strided views, and slots,
// positions and boundaries that the host has not checked. On the emulator an
// access out of bounds would be an error.

#include "RoughInputs.h"

using namespace gdn;
using namespace gdn::test;

namespace {

constexpr int64_t kPoolSize = 4, kSize = 32, kStateLength = 5;

using Integers = std::vector<int64_t>;

/// Three sequences of one token each.
struct Request {
  Integers boundaries = {0, 1, 2, 3}, slots = {2, 0, 3}, positions = {0, 7, 4};
};

Tensor toTensor(const Integers &values) {
  return Tensor::of({std::ssize(values)}, DType::I64, values);
}

/// Of a dense or strided f32 tensor, as a dense one.
Tensor copyOf(const Tensor &tensor) {
  return Tensor::of(tensor.shape, DType::F32, tensor.getValues());
}

/// One of the `count` equal parts of a dense f32 tensor.
std::vector<float> getPart(const Tensor &dense, size_t part, size_t count) {
  size_t size = dense.getCount() / count;
  std::span<float> values = dense.getSpan().subspan(part * size, size);
  return {values.begin(), values.end()};
}

/// An op, with fixed tokens and a fixed pool that every call starts from.
struct Decoder {
  struct Outcome {
    Tensor output, pool;
  };

  Outcome run(const Request &request, bool strided = false) const {
    std::vector<Tensor> inputs = tokens;
    inputs.push_back(toTensor(request.boundaries));
    size_t place = inputs.size();
    inputs.push_back(copyOf(pool));
    inputs.push_back(toTensor(request.slots));
    if (isRing)
      inputs.push_back(toTensor(request.positions));
    if (strided)
      std::ranges::transform(inputs, inputs.begin(), scatter);
    Invocation call(program, inputs);
    Tensor output = call.run({.checkBoundaries = false});
    return {output, copyOf(inputs[place])};
  }

  /// The second sequence of `request` must give NaN, and otherwise do no more
  /// than padding does.
  void expectSecondToBeRefused(const Request &request) const {
    Outcome padded = run({.slots = {2, -1, 3}}), got = run(request);
    EXPECT_THAT(getPart(padded.output, 1, 3), testing::Each(0.0F));
    EXPECT_THAT(getPart(got.output, 1, 3), testing::Each(testing::IsNan()));
    for (size_t other : {0, 2})
      EXPECT_EQ(getPart(got.output, other, 3),
                getPart(padded.output, other, 3));
    EXPECT_EQ(got.pool.getValues(), padded.pool.getValues());
    EXPECT_EQ(getPart(got.pool, 0, kPoolSize), getPart(pool, 0, kPoolSize));
    EXPECT_NE(getPart(got.pool, 2, kPoolSize), getPart(pool, 2, kPoolSize));
  }

  Program program;
  std::vector<Tensor> tokens;
  Tensor pool;
  bool isRing = false;
};

Tensor noise(Shape shape) {
  return makeRandom(std::move(shape), DType::F32, -1, 1);
}

struct Decode : DeviceTest {
  static Decoder makeRule() {
    return {
        compile(RecurrentGatedDeltaRule{.rule = {.keyHeads = 1,
                                                 .valueHeads = 2,
                                                 .keySize = kSize,
                                                 .valueSize = kSize,
                                                 .dtype = DType::F32,
                                                 .cuSeqlensType = DType::I64,
                                                 .qkL2Norm = true},
                                        .poolType = DType::F32,
                                        .slotsType = DType::I64}),
        {noise({1, 3, 1, kSize}), noise({1, 3, 1, kSize}),
         noise({1, 3, 2, kSize}), noise({1, 3, 2}), noise({1, 3, 2})},
        noise({kPoolSize, 2, kSize, kSize})};
  }

  static Decoder makeRing() {
    return {compile(CausalConv1dUpdate{.conv = {.channels = kSize,
                                                .dtype = DType::F32,
                                                .cuSeqlensType = DType::I64,
                                                .stateLength = kStateLength,
                                                .silu = true},
                                       .slotsType = DType::I64,
                                       .positionsType = DType::I64}),
            {noise({1, 3, kSize}), noise({kSize, 4})},
            noise({kPoolSize, kSize, kStateLength}),
            /*isRing=*/true};
  }
};

TEST_P(Decode, StridesDoNotChangeTheBits) {
  for (const Decoder &decoder : {makeRule(), makeRing()}) {
    Decoder::Outcome dense = decoder.run({});
    Decoder::Outcome strided = decoder.run({}, /*strided=*/true);
    expectSameBits({dense.output, dense.pool}, {strided.output, strided.pool});
  }
}

TEST_P(Decode, AnUncheckedSlotOutsideThePoolGivesNaNAndTouchesNothing) {
  for (const Decoder &decoder : {makeRule(), makeRing()})
    for (int64_t slot :
         Integers{kPoolSize, -2, int64_t(1) << 32, INT64_MAX, INT64_MIN}) {
      SCOPED_TRACE(slot);
      decoder.expectSecondToBeRefused({.slots = {2, slot, 3}});
    }
}

TEST_P(Decode, AnUncheckedSlotThatRepeatsGivesNaNAndTouchesNothing) {
  for (const Decoder &decoder : {makeRule(), makeRing()}) {
    Decoder::Outcome got = decoder.run({.slots = {3, 0, 3}});
    Decoder::Outcome alone = decoder.run({.slots = {-1, 0, -1}});
    for (size_t sharer : {0, 2})
      EXPECT_THAT(getPart(got.output, sharer, 3),
                  testing::Each(testing::IsNan()));
    EXPECT_EQ(getPart(got.output, 1, 3), getPart(alone.output, 1, 3));
    EXPECT_EQ(got.pool.getValues(), alone.pool.getValues());
  }
}

TEST_P(Decode, AnUncheckedSlotMayRepeatFarAway) {
  Request request{.slots = Integers(300, -1), .positions = Integers(300)};
  request.boundaries.resize(301, 3);
  request.slots[0] = request.slots[299] = 2;
  Decoder ring = makeRing();
  Decoder::Outcome got = ring.run(request);
  EXPECT_THAT(getPart(got.output, 0, 3), testing::Each(testing::IsNan()));
  EXPECT_EQ(got.pool.getValues(), ring.pool.getValues());
}

TEST_P(Decode, AnUncheckedNegativePositionGivesNaNAndTouchesNothing) {
  Decoder ring = makeRing();
  for (int64_t position : Integers{-1, -kStateLength, INT64_MIN}) {
    SCOPED_TRACE(position);
    ring.expectSecondToBeRefused({.positions = {0, position, 4}});
  }
}

TEST_P(Decode, UncheckedBadBoundariesGiveNaNAndSpareThePool) {
  for (const Decoder &decoder : {makeRule(), makeRing()}) {
    Decoder::Outcome got = decoder.run({.boundaries = {0, 2, 1, 3}});
    EXPECT_EQ(countNans(got.output), got.output.getCount());
    EXPECT_EQ(got.pool.getValues(), decoder.pool.getValues());
  }
}

TEST_P(Decode, APoolMayBeEmptyIfAllIsPadding) {
  for (Decoder decoder : {makeRule(), makeRing()}) {
    decoder.pool.shape[0] = 0;
    EXPECT_THAT(decoder.run({.slots = {-1, -1, -1}}).output.getValues(),
                testing::Each(0.0F));
  }
}

INSTANTIATE_ON_DEVICES(Decode);

} // namespace
