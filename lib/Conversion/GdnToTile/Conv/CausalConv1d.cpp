// The causal convolution. A program slides a window down one chunk of tokens,
// for one slice of channels.

#include "Algorithms.h"
#include "Conv/ConvWindow.h"

using namespace mlir;

namespace gdn::build {

static void keepLastTokens(Host &host, const Sequences &sequences,
                           const ConvWindow &window, Memory state) {
  Index slice = host.getProgramId(0);
  Sequence sequence = sequences.get(host.getProgramId(1));
  Index kept = index(host.getBuilder(), state.getShape()[2]);
  loop(kept, 1, [&](Index column) {
    Tile token =
        window.loadHistory(sequence, sequence.length - kept + column, slice);
    store(sequences.orNan(token), state,
          {sequence.number, window.getChannels(slice), column});
  });
}

void lower(Host &host, const Sequences &sequences, CausalConv1dOp op) {
  ConvWindow window(host, op);
  sequences.requireOneEach(op.getInitialState());
  Memory output = host.allocateResult(
      op.getOutput(), {sequences.getBatchSize(), sequences.getTokens()});
  sequences.launchOverChunks(
      window.getOptions("conv"), op.getScheduleAttr().getChunk(),
      window.getSliceCount(), [&](Chunk chunk, Index slice) {
        auto convolve = [&] {
          Tiles before =
              window.loadBefore(chunk.sequence, chunk.position, slice);
          window.convolve(chunk, slice, before, output);
        };
        sequences.dispatch(chunk.sequence, convolve, [&](Scalar fill) {
          window.fill(chunk, slice, output, fill);
        });
      });

  if (Memory state =
          host.allocateResult(op.getFinalState(), sequences.getCount()))
    host.launch(window.getOptions("conv_state"),
                {window.getSliceCount(), sequences.getCount()},
                [&] { keepLastTokens(host, sequences, window, state); });
}

} // namespace gdn::build
