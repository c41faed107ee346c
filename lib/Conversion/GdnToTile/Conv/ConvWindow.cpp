#include "Conv/ConvWindow.h"

using namespace mlir;

namespace gdn::build {

ConvFilter::ConvFilter(Memory weight, Memory bias, const Range &channels) {
  for (int64_t w = 0; w < weight.getShape()[1]; ++w)
    taps.push_back(load(weight, {channels, w}).toF32());
  if (bias)
    this->bias = load(bias, {channels}).toF32();
}

Tile ConvFilter::getSum(ArrayRef<Tile> window) const {
  assert(window.size() == taps.size() && "a window has a row for each tap");
  Tile z = bias ? fma(taps[0], window[0], bias) : taps[0] * window[0];
  for (size_t w = 1; w < taps.size(); ++w)
    z = fma(taps[w], window[w], z);
  return z;
}

Tile ConvFilter::apply(ArrayRef<Tile> window, bool withSilu) const {
  Tile z = getSum(window);
  return withSilu ? silu(z) : z;
}

ConvFilter ConvFilter::getTransposed() const {
  ConvFilter transposed = *this;
  std::ranges::reverse(transposed.taps);
  transposed.bias = {};
  return transposed;
}

int64_t ConvWindow::getSliceCount() const {
  return llvm::divideCeilSigned(op.getChannels(), sliceSize);
}

KernelOptions ConvWindow::getOptions(StringRef name) const {
  ScheduleAttr schedule = op.getScheduleAttr();
  // A thread takes 16 bytes of each row. But an update mostly moves its pool,
  // an element at a time, and a warp's elements must lie close together.
  int64_t bits = isa<CausalConv1dUpdateOp>(*op) ? 32 : 128;
  int64_t channels = bits / op.getInput().getType().getElementTypeBitWidth();
  int64_t warps = std::clamp<int64_t>(sliceSize / (32 * channels), 1, 8);
  return {name, op.getDeterminism().getMode(),
          int64_t(llvm::bit_floor(uint64_t(warps))), schedule.getStages()};
}

Range ConvWindow::getChannels(Index slice, Scalar wanted) const {
  Index first = slice * sliceSize;
  Index valid = op.getChannels() % sliceSize == 0
                    ? index(host.getBuilder(), sliceSize)
                    : op.getChannels() - first;
  Range channels{first, sliceSize, valid};
  return wanted ? onlyIf(wanted, channels) : channels;
}

SmallVector<Subscript, 3> ConvWindow::getRow(const Sequence &sequence,
                                             Index position, Index slice,
                                             Scalar wanted) const {
  return {sequence.batch, sequence.start + position,
          getChannels(slice, wanted)};
}

ConvFilter ConvWindow::loadFilter(Index slice) const {
  return {host.get(op.getWeight()), host.get(op.getBias()), getChannels(slice)};
}

Tile ConvWindow::loadHistory(const Sequence &sequence, Index position,
                             Index slice, Past past) const {
  Tile token = load(host.get(op.getInput()),
                    getRow(sequence, position, slice, 0 <= position))
                   .toF32();
  Memory state = host.get(op.getInitialState());
  if (!past && !state)
    return token;
  Range channels = getChannels(slice, position < 0);
  Tile earlier = past ? past(position, channels)
                      : load(state, {sequence.number, channels,
                                     position + state.getShape()[2]});
  return select(position < 0, earlier.toF32(), token);
}

Tiles ConvWindow::loadBefore(const Sequence &sequence, Index position,
                             Index slice, Past past) const {
  Tiles tokens;
  for (int64_t back = op.getWidth() - 1; back > 0; --back)
    tokens.push_back(loadHistory(sequence, position - back, slice, past));
  return tokens;
}

Tiles ConvWindow::slide(
    Index count, ArrayRef<Tile> initial, function_ref<Tiles(ConvToken)> fetch,
    function_ref<Tiles(ConvToken, Tiles, Tiles)> step) const {
  // A GPU needs eight rows in flight to reach its memory's speed, and an update
  // has few tokens. A CPU does best with one token of many channels, unless it
  // has the backward's sums to write after each.
  int64_t tokens = 4;
  if (!getFamily(op.getScheduleAttr()).hasWarps)
    tokens = isa<CausalConv1dBackwardOp>(*op) ? tokens : 1;
  else if (isa<CausalConv1dOp>(*op))
    tokens = 8;
  return loop(count, tokens, initial, [&](Index first, Tiles carried) {
    SmallVector<Tiles> rows;
    for (int64_t u = 0; u < tokens; ++u)
      rows.push_back(fetch({first, u}));
    for (int64_t u = 0; u < tokens; ++u)
      carried = step({first, u}, rows[u], carried);
    return carried;
  });
}

void ConvWindow::convolve(const Chunk &chunk, Index slice,
                          ArrayRef<Tile> before, Memory output) const {
  Index tokens = min(chunk.getRemaining(), chunk.size);
  auto getPlace = [&](ConvToken token) {
    return getRow(chunk.sequence, chunk.position + token.get(), slice,
                  token.isBefore(tokens));
  };
  ConvFilter filter = loadFilter(slice);
  auto fetch = [&](ConvToken token) -> Tiles {
    return {load(host.get(op.getInput()), getPlace(token))};
  };
  slide(tokens, before, fetch, [&](ConvToken token, Tiles rows, Tiles window) {
    window.push_back(rows[0].toF32());
    store(filter.apply(window, op.getSilu()), output, getPlace(token));
    return Tiles(ArrayRef(window).drop_front());
  });
}

void ConvWindow::fill(const Chunk &chunk, Index slice, Memory output,
                      Scalar value) const {
  loop(min(chunk.getRemaining(), chunk.size), 1, [&](Index token) {
    store(value, output, getRow(chunk.sequence, chunk.position + token, slice));
  });
}

} // namespace gdn::build
