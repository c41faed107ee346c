#include "ExtendCheck.h"

#include "Invocation.h"
#include "ProgramText.h"

#include <cstring>

using namespace gdn;
using namespace gdn::cli;

static constexpr int64_t kDrafts = 3;
/// Steps on both sides of a chunk's edge, and a long call from inside a chunk.
static constexpr std::array<int64_t, 9> kPieces{59, 1, 2, 1, 1, 1, 140, 17, 1};

static int64_t getTokenBytes(const HostTensor &tensor) {
  return tensor.getNumBytes() / tensor.getShape()[1];
}

/// `count` tokens of `whole` from `first` on, and then the drafts.
static HostTensor takeTokens(const HostTensor &whole, int64_t first,
                             int64_t count) {
  Extents shape(whole.getShape());
  shape[1] = count + kDrafts;
  HostTensor piece = valueOrThrow(HostTensor::zeros(whole.getElement(), shape));
  int64_t bytes = getTokenBytes(whole);
  std::memset(piece.getData(), 0xff, piece.getNumBytes());
  std::memcpy(piece.getData(), whole.getData() + first * bytes, count * bytes);
  return piece;
}

int64_t cli::countExtendDifferences(const ChunkGatedDeltaRule &rule,
                                    const Jit &jit,
                                    const CompileOptions &options) {
  Program chunked = jit.compile(rule, options);
  std::vector<HostTensor> whole =
      ProgramText(options.fileName, toIR(rule))
          .makeRandomInputs(chunked, llvm::sum_of(kPieces), /*seed=*/0);
  Invocation training(chunked, whole);
  training.run({});
  HostTensor want = std::move(training.download().front());

  ExtendDeltaRule op{.rule = rule, .maxRollback = kDrafts};
  Program extend = jit.compile(op, options);
  HostTensor pool = valueOrThrow(HostTensor::zeros(
      Element::U8, {1, int64_t(jit.getSlotBytes(op, options))}));
  int64_t position = 0, differing = 0;
  for (int64_t count : kPieces) {
    std::vector<HostTensor> inputs;
    for (const HostTensor &input : whole)
      inputs.push_back(input.getShape().size() > 2
                           ? takeTokens(input, position, count)
                           : valueOrThrow(input.convertTo(input.getElement())));
    inputs.push_back(std::move(pool));
    for (int64_t slotOrPosition : {int64_t(0), position})
      inputs.emplace_back(valueOrThrow(HostTensor::zeros(Element::I32, 1)))
          .set(0, double(slotOrPosition));
    Invocation step(extend, inputs);
    step.run({});
    std::vector<HostTensor> results = step.download();
    int64_t width = want.getNumElements() / want.getShape()[1];
    for (int64_t i = 0; i < count * width; ++i)
      differing += results.front().get(i) != want.get(position * width + i);
    pool = std::move(results.back());
    position += count;
  }
  return differing;
}
