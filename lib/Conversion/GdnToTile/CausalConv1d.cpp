// The causal convolution. A program slides a window down one chunk of tokens,
// for one slice of channels, so that it reads each row once.

#include "Algorithms.h"

using namespace mlir;

namespace gdn::build {
namespace {

/// Tokens in one iteration. All their loads are in flight at once, which a GPU
/// needs to reach its memory's speed.
constexpr int64_t kUnroll = 4;

class ConvBuilder {
public:
  ConvBuilder(Host &host, const Sequences &sequences, CausalConv1dOp op)
      : host(host), sequences(sequences), op(op),
        schedule(op.getScheduleAttr()), input(host.get(op.getInput())),
        slices(llvm::divideCeilSigned(op.getChannels(), schedule.getSlice())) {}

  void build() {
    sequences.requireOneEach(op.getInitialState());
    Memory output = host.allocateResult(
        op.getOutput(), {sequences.getBatchSize(), sequences.getTokens()});
    sequences.launchOverChunks(
        getOptions("conv"), schedule.getChunk(), slices,
        [&](Chunk chunk, Index slice) { convolve(chunk, slice, output); });

    if (Memory state =
            host.allocateResult(op.getFinalState(), sequences.getCount()))
      host.launch(getOptions("conv_state"), {slices, sequences.getCount()},
                  [&] { keepLastTokens(state); });
  }

private:
  KernelOptions getOptions(StringRef name) {
    // A thread takes 16 bytes of each row.
    int64_t bits =
        schedule.getSlice() * input.getElementType().getIntOrFloatBitWidth();
    int64_t warps = std::clamp<int64_t>(bits / (32 * 128), 1, 8);
    return {name, op.getDeterminism().getMode(),
            int64_t(llvm::bit_floor(uint64_t(warps))), schedule.getStages()};
  }

  /// The channels of a slice; none of them is valid unless `wanted` holds.
  Range getChannels(Index slice, Scalar wanted = {}) {
    int64_t size = schedule.getSlice();
    Index first = slice * size;
    Index valid = op.getChannels() % size == 0 ? index(host.getBuilder(), size)
                                               : op.getChannels() - first;
    return {first, size, wanted ? select(wanted, valid, 0) : valid};
  }

  /// The token at `position` in a sequence; a negative one is in its past.
  Tile loadHistory(const Sequence &sequence, Index position, Index slice) {
    Tile token = load(input, {sequence.batch, sequence.start + position,
                              getChannels(slice, 0 <= position)})
                     .toF32();
    Memory state = host.get(op.getInitialState());
    if (!state)
      return token;
    Index column = position + state.getShape()[2];
    Range channels = getChannels(slice, position < 0);
    Tile past = load(state, {sequence.number, channels, column}).toF32();
    return select(position < 0, past, token);
  }

  /// bias + sum over w of taps[w] * window[w], and the activation.
  Tile filter(ArrayRef<Tile> window, ArrayRef<Tile> taps, Tile bias) {
    Tile z = bias ? fma(taps[0], window[0], bias) : taps[0] * window[0];
    for (size_t w = 1; w < taps.size(); ++w)
      z = fma(taps[w], window[w], z);
    return op.getSilu() ? silu(z) : z;
  }

  void convolve(const Chunk &chunk, Index slice, Memory output) {
    const Sequence &sequence = chunk.sequence;
    Index first = sequence.start + chunk.position;
    Index tokens = min(chunk.getRemaining(), chunk.size);
    auto getRow = [&](Index token) -> SmallVector<Subscript, 3> {
      return {sequence.batch, first + token,
              getChannels(slice, token < tokens)};
    };

    auto slideWindow = [&] {
      int64_t width = op.getWidth();
      Tiles taps, past;
      for (int64_t w = 0; w < width; ++w)
        taps.push_back(
            load(host.get(op.getWeight()), {getChannels(slice), w}).toF32());
      Tile bias;
      if (op.getBias())
        bias = load(host.get(op.getBias()), {getChannels(slice)}).toF32();
      for (int64_t back = width - 1; back > 0; --back)
        past.push_back(loadHistory(sequence, chunk.position - back, slice));

      loop(tokens, kUnroll, past, [&](Index token, Tiles window) {
        for (int64_t u = 0; u < kUnroll; ++u)
          window.push_back(load(input, getRow(token + u)).toF32());
        for (int64_t u = 0; u < kUnroll; ++u)
          store(filter(ArrayRef(window).slice(u, width), taps, bias), output,
                getRow(token + u));
        return Tiles(ArrayRef(window).take_back(width - 1));
      });
    };
    sequences.dispatch(sequence, slideWindow, [&](Scalar fill) {
      loop(tokens, 1, [&](Index token) { store(fill, output, getRow(token)); });
    });
  }

  void keepLastTokens(Memory state) {
    Index slice = host.getProgramId(0);
    Sequence sequence = sequences.get(host.getProgramId(1));
    Index kept = index(host.getBuilder(), state.getShape()[2]);
    loop(kept, 1, [&](Index column) {
      Tile token =
          loadHistory(sequence, sequence.length - kept + column, slice);
      store(sequences.orNan(token), state,
            {sequence.number, getChannels(slice), column});
    });
  }

  Host &host;
  const Sequences &sequences;
  CausalConv1dOp op;
  ScheduleAttr schedule;
  Memory input;
  int64_t slices;
};

} // namespace

void buildCausalConv1d(Host &host, const Sequences &sequences,
                       CausalConv1dOp op) {
  ConvBuilder(host, sequences, op).build();
}

} // namespace gdn::build
