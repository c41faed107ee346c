// The convolution on a pool of states. It is the forward kernel with another
// past: only a sequence's first chunk looks back that far, so the program of
// that chunk also brings the state up to date.

#include "Algorithms.h"
#include "Batch/StatePool.h"
#include "Conv/ConvWindow.h"

using namespace mlir;

namespace gdn::build {
namespace {

/// One sequence's state, for one slice of channels.
class ConvState {
public:
  /// `seen` is the sequence's position in a ring, or absent.
  ConvState(Memory pool, Index slot, Index seen, bool freshAtZero)
      : pool(pool), slot(slot), length(pool.getShape()[2]),
        origin(seen ? seen % length : Index()),
        known(freshAtZero ? seen : Index()) {}

  /// `position` counts from the call's first token, and so is negative.
  Tile loadPast(Index position, const Range &channels) const {
    return load(
        pool, {slot, known ? onlyIf(0 <= known + position, channels) : channels,
               getColumn(position)});
  }

  /// `before` is the newest tokens of the state, which are not read again.
  void advance(const ConvWindow &window, const Sequence &sequence, Index slice,
               ArrayRef<Tile> before) const {
    auto recall = [&](Index position, const Range &) {
      int64_t oldest = -std::ssize(before);
      Tile token =
          loadPast(position, window.getChannels(slice, position < oldest))
              .toF32();
      for (auto [i, known] : enumerate(before))
        token = select(equal(position, oldest + int64_t(i)), known, token);
      return token;
    };
    ConvWindow::Past past = recall;
    // A ring keeps its old tokens where they are. Otherwise they move towards
    // column 0, so each is read before its column is written.
    Index moved = origin ? min(sequence.length, length)
                         : index(pool.getBuilder(), length);
    loop(moved, 1, [&](Index step) {
      Index position = sequence.length - moved + step;
      store(window.loadHistory(sequence, position, slice,
                               origin ? nullptr : past),
            pool,
            {slot, window.getChannels(slice),
             origin ? getColumn(position) : step});
    });
  }

private:
  Index getColumn(Index position) const {
    return origin ? (origin + position + length) % length : position + length;
  }

  Memory pool;
  Index slot;
  int64_t length;
  /// In a ring, the column of the call's first token.
  Index origin;
  /// How many tokens it has had, if those before them count as zero.
  Index known;
};

} // namespace

void lower(Host &host, const Sequences &sequences, CausalConv1dUpdateOp op) {
  ConvWindow window(host, op);
  StatePool pool(host, sequences, op.getPool(), op.getSlots(),
                 op.getPositions());
  Memory output = host.allocateResult(
      op.getOutput(), {sequences.getBatchSize(), sequences.getTokens()});

  auto update = [&](const Chunk &chunk, Index slice, Index slot) {
    ConvState state(host.get(op.getPool()), slot,
                    pool.getPosition(chunk.sequence), op.getFreshAtZero());
    auto past = [&](Index position, const Range &channels) {
      return state.loadPast(position, channels);
    };
    Tiles before =
        window.loadBefore(chunk.sequence, chunk.position, slice, past);
    window.convolve(chunk, slice, before, output);
    when(equal(chunk.position, 0),
         [&] { state.advance(window, chunk.sequence, slice, before); });
  };
  sequences.launchOverChunks(
      window.getOptions("conv_update"), op.getScheduleAttr().getChunk(),
      window.getSliceCount(), [&](Chunk chunk, Index slice) {
        pool.dispatch(
            chunk.sequence, [&](Index slot) { update(chunk, slice, slot); },
            [&](Scalar fill) { window.fill(chunk, slice, output, fill); });
      });
}

} // namespace gdn::build
