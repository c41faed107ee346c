// `extend` on slots, positions and boundaries that the host has not checked, as
// on a GPU. On the emulator an access out of bounds would be an error.

#include "RoughInputs.h"

using namespace gdn;
using namespace gdn::test;

namespace {

constexpr int64_t kPoolSize = 4, kSize = 32, kRollback = 3, kSeen = 40;
/// Of each sequence. The second call leaves whole chunks to other kernels.
constexpr std::array<int64_t, 2> kLengths{1, 100};

using Integers = std::vector<int64_t>;

Tensor toTensor(const Integers &values) {
  return Tensor::of({std::ssize(values)}, DType::I64, values);
}

std::vector<std::byte> copyBytes(const Tensor &dense) {
  return {getBytes(dense).begin(), getBytes(dense).end()};
}

/// Two sequences of one length, in a pool whose first two slots have had
/// `kSeen` tokens. The others have had none.
class Server {
public:
  struct Request {
    Integers slots = {0, 1}, positions = {kSeen, kSeen}, boundaries = {};
  };
  struct Outcome {
    Tensor output, pool;

    Tensor getOutput(int64_t sequence) const {
      Tensor half = output;
      half.shape[1] /= 2;
      half.data = &getBytes(output)[sequence * half.getBytes()];
      return half;
    }
  };

  Server(const std::string &device, int64_t length)
      : program(getSharedJit().compile(describe(), {.device = device})),
        tokens(makeTokens(kSeen)),
        pool({kPoolSize, int64_t(getSharedJit().getSlotBytes(
                             describe(), {.device = device}))},
             DType::U8) {
    pool = run({.positions = {0, 0}}).pool;
    tokens = makeTokens(length);
  }

  /// On a copy of the pool.
  Outcome run(Request request) const {
    int64_t total = tokens.front().shape[1];
    if (request.boundaries.empty())
      request.boundaries = {0, total / 2, total};
    Tensor copy = Tensor::of(pool.shape, DType::U8, copyBytes(pool));
    std::vector<Tensor> inputs = tokens;
    inputs.insert(inputs.end(),
                  {toTensor(request.boundaries), copy, toTensor(request.slots),
                   toTensor(request.positions)});
    return {Invocation(program, inputs).run({.checkBoundaries = false}), copy};
  }

  std::vector<std::byte> getPool() const { return copyBytes(pool); }

private:
  static ExtendDeltaRule describe() {
    return {.rule = {.keyHeads = 1,
                     .valueHeads = 2,
                     .keySize = kSize,
                     .valueSize = kSize,
                     .cuSeqlensType = DType::I64,
                     .qkL2Norm = true},
            .maxRollback = kRollback,
            .slotsType = DType::I64,
            .positionsType = DType::I64};
  }

  static std::vector<Tensor> makeTokens(int64_t length) {
    auto noise = [&](int64_t heads) {
      return makeRandom({1, 2 * length, heads, kSize}, DType::BF16, -1, 1);
    };
    return {noise(1), noise(1), noise(2),
            makeRandom({1, 2 * length, 2}, DType::F32, -0.1F, 0),
            makeRandom({1, 2 * length, 2}, DType::BF16, 0, 1)};
  }

  Program program;
  std::vector<Tensor> tokens;
  Tensor pool;
};

struct Extend : DeviceTest {};

TEST_P(Extend, AnUncheckedBadSequenceGivesNaNAndDoesNoMoreThanPadding) {
  constexpr int64_t kWrap = int64_t(1) << 32;
  const std::vector<std::pair<int64_t, int64_t>> slotsAndPositions{
      {kPoolSize, 0},     {-2, 0},        {kWrap + 1, kSeen},
      {2, kSeen},         {1, kSeen + 1}, {1, kSeen - kRollback - 1},
      {1, kWrap + kSeen}, {1, -1},        {1, INT64_MAX}};
  for (int64_t length : kLengths) {
    Server server(GetParam(), length);
    Server::Outcome padded = server.run({.slots = {0, -1}});
    EXPECT_NE(copyBytes(padded.pool), server.getPool());
    for (auto [slot, position] : slotsAndPositions) {
      SCOPED_TRACE(testing::PrintToString(Integers{length, slot, position}));
      Server::Outcome got = server.run({{0, slot}, {kSeen, position}});
      expectSameBits({padded.getOutput(0)}, {got.getOutput(0)});
      EXPECT_EQ(countNans(got.getOutput(1)), got.getOutput(1).getCount());
      EXPECT_EQ(copyBytes(got.pool), copyBytes(padded.pool));
    }
  }
}

TEST_P(Extend, AnUncheckedRepeatedSlotOrBadBoundaryGivesNaNAndSparesThePool) {
  for (int64_t length : kLengths) {
    Server server(GetParam(), length);
    for (const Server::Request &request :
         {Server::Request{.slots = {1, 1}},
          {.slots = {1, 1}, .positions = {0, 0}},
          {.boundaries = {0, 2 * length, length}}}) {
      Server::Outcome got = server.run(request);
      EXPECT_EQ(countNans(got.output), got.output.getCount());
      EXPECT_EQ(copyBytes(got.pool), server.getPool());
    }
  }
}

INSTANTIATE_ON_DEVICES(Extend);

} // namespace
