// The gradients of the causal convolution. With z the filter's sum, and dz zero
// outside the sequence:
//
//   dz[t] = dy[t] silu'(z[t])
//   dx[t] = sum over w of weight[w] dz[t + W - 1 - w]
//   dweight[w] = sum over t of dz[t] x[t - (W - 1) + w]
//   dbias = sum over t of dz[t]
//
// A program reads W - 1 tokens past its chunk, so that it has every term of its
// own rows of dx. The initial state is the tokens at negative t.

#include "Algorithms.h"
#include "Conv/ConvWindow.h"
#include "Sums/ChunkSum.h"

using namespace mlir;

namespace gdn::build {
namespace {

/// The tokens of a leaf of dweight and dbias. Their bits depend on it, and not
/// on the schedule.
constexpr int64_t kLeafSize = 256;

/// What one program works on.
struct Strip {
  Sequence sequence;
  Index slice;
  ConvFilter filter;
};

/// Rows of x and dz for the same tokens, oldest first.
struct Rows {
  Tiles x, dz;
};

/// The derivative of z sigmoid(z).
Tile getSiluSlope(Tile z) {
  Tile s = sigmoid(z);
  return fma(z * s, 1.0 - s, s);
}

class BackwardBuilder {
public:
  BackwardBuilder(Host &host, const Sequences &sequences,
                  CausalConv1dBackwardOp op)
      : host(host), sequences(sequences), op(op), window(host, op),
        width(op.getWidth()), halo(width - 1) {}

  void build() {
    sequences.requireSameTokens(op.getDOutput());
    sequences.requireOneEach(op.getInitialState());
    sequences.requireOneEach(op.getDFinalState());
    CausalConv1dBackwardOp::Gradients used = op.getUsedGradients();
    dInput = host.allocateResult(
        used.input, {sequences.getBatchSize(), sequences.getTokens()});
    dWeight = host.allocateResult(used.weight, {});
    dBias = host.allocateResult(used.bias, {});

    if (dInput || dWeight || dBias)
      launchOverTokens();
    if (Memory dState =
            host.allocateResult(used.initialState, sequences.getCount()))
      host.launch(window.getOptions("conv_backward_state"),
                  {window.getSliceCount(), sequences.getCount()},
                  [&] { differentiateState(dState); });
  }

private:
  /// One that only finds the leaves of `whole`, for slices of another size.
  BackwardBuilder(const BackwardBuilder &whole, int64_t sliceSize)
      : host(whole.host), sequences(whole.sequences), op(whole.op),
        window(host, op, sliceSize), width(whole.width), halo(whole.halo),
        dWeight(whole.dWeight), dBias(whole.dBias) {}

  int64_t getChunkSize() {
    ScheduleAttr schedule = op.getScheduleAttr();
    if (!dWeight && !dBias)
      return schedule.getChunk();
    return op.getDeterminism().getMode() == Mode::Nondet
               ? getFamily(schedule).atomicTokens
               : kLeafSize;
  }

  void launchOverTokens() {
    int64_t size = getChunkSize();
    auto findAgain = [this](const Chunk &chunk, Index slice, int64_t columns) {
      return BackwardBuilder(*this, columns).slide(chunk, slice);
    };
    totals = ChunkSum::create({host, sequences, op, "conv_backward", size,
                               Tiles{dWeight, dBias}, findAgain});
    sequences.launchOverChunks(
        window.getOptions("conv_backward"), size, window.getSliceCount(),
        [&](Chunk chunk, Index slice) {
          sequences.dispatch(
              chunk.sequence, [&] { differentiate(chunk, slice); },
              [&](Scalar fill) {
                if (dInput)
                  window.fill(chunk, slice, dInput, fill);
              });
        });
    if (totals)
      totals->finish();
  }

  Tiles getZeros(int64_t count) {
    Builder &builder = host.getBuilder();
    return Tiles(count, filled(builder, window.getSliceSize(),
                               builder.getF32Type(), 0.0));
  }

  /// The W - 1 rows before `position`, with no dz.
  Rows start(const Strip &strip, Index position) {
    return {window.loadBefore(strip.sequence, position, strip.slice),
            getZeros(halo)};
  }

  /// x and dy at `position`, or zeros unless they are `wanted`.
  Tiles fetch(const Strip &strip, Index position, Scalar wanted) {
    auto row = window.getRow(strip.sequence, position, strip.slice, wanted);
    return {load(host.get(op.getInput()), row),
            load(host.get(op.getDOutput()), row)};
  }

  /// Makes W rows of the W - 1 before a token and of what was `fetched` for it.
  void advance(const Strip &strip, Rows &rows, ArrayRef<Tile> fetched,
               Scalar exists) {
    rows.x.push_back(fetched[0].toF32());
    Tile dz = fetched[1].toF32();
    if (op.getSilu())
      dz = select(exists, dz * getSiluSlope(strip.filter.getSum(rows.x)), 0.0);
    rows.dz.push_back(dz);
  }

  /// `gradient` of the token at `position`, and what the final state adds if it
  /// holds that token.
  Tile addFinalState(const Strip &strip, Tile gradient, Index position,
                     Scalar wanted = {}) {
    Memory dFinal = host.get(op.getDFinalState());
    if (!dFinal)
      return gradient;
    Index column = position - strip.sequence.length + dFinal.getShape()[2];
    Range channels = window.getChannels(
        strip.slice, wanted ? wanted & (0 <= column) : 0 <= column);
    return gradient +
           load(dFinal, {strip.sequence.number, channels, column}).toF32();
  }

  /// dx for the oldest of W rows of dz, which is at `position`.
  Tile gather(const Strip &strip, ArrayRef<Tile> dz, Index position,
              Scalar wanted = {}) {
    return addFinalState(strip, strip.filter.getTransposed().getSum(dz),
                         position, wanted);
  }

  /// Adds one token to the sums of dweight and dbias, if `counts` holds. The
  /// sums are masked and not dz, since zero times a NaN in x is NaN.
  void accumulate(MutableArrayRef<Tile> sums, ArrayRef<Tile> x, Tile dz,
                  Scalar counts) {
    if (dWeight)
      for (int64_t w = 0; w < width; ++w)
        sums[w] = select(counts, fma(dz, x[w], sums[w]), sums[w]);
    if (dBias)
      sums.back() = select(counts, sums.back() + dz, sums.back());
  }

  /// Stores the chunk's rows of dx, and returns its leaves of dweight and
  /// dbias.
  Tiles slide(const Chunk &chunk, Index slice) {
    Strip strip{chunk.sequence, slice, window.loadFilter(slice)};
    Index tokens = min(chunk.getRemaining(), chunk.size);
    int64_t sumCount = (dWeight ? width : 0) + (dBias ? 1 : 0);
    auto pack = [&](const Rows &rows, Tiles sums) {
      llvm::append_range(sums, ArrayRef(rows.x).take_back(halo));
      llvm::append_range(sums, ArrayRef(rows.dz).take_back(halo));
      return sums;
    };

    Index count = dInput ? tokens + halo : tokens;
    Index existing = min(count, chunk.getRemaining());
    auto fetchToken = [&](ConvToken token) {
      return fetch(strip, chunk.position + token.get(),
                   token.isBefore(existing));
    };
    auto step = [&](ConvToken token, Tiles fetched, Tiles sums) {
      Rows rows{Tiles(ArrayRef(sums).slice(sumCount, halo)),
                Tiles(ArrayRef(sums).take_back(halo))};
      sums.truncate(sumCount);
      advance(strip, rows, fetched, token.isBefore(existing));
      accumulate(sums, rows.x, rows.dz.back(), token.isBefore(tokens));
      if (dInput) {
        ConvToken oldest{token.first, token.offset - halo};
        Index position = chunk.position + oldest.get();
        Scalar own = (0 <= oldest.get()) & oldest.isBefore(tokens);
        store(gather(strip, rows.dz, position, own), dInput,
              window.getRow(strip.sequence, position, slice, own));
      }
      return pack(rows, sums);
    };
    Tiles sums = window.slide(
        count, pack(start(strip, chunk.position), getZeros(sumCount)),
        fetchToken, step);
    sums.truncate(sumCount);
    return sums;
  }

  void differentiate(const Chunk &chunk, Index slice) {
    Tiles sums = slide(chunk, slice);
    Range channels = window.getChannels(slice);
    if (dWeight)
      for (int64_t w = 0; w < width; ++w)
        totals->addLeaf(chunk, sums[w], dWeight, channels, w);
    if (dBias)
      totals->addLeaf(chunk, sums.back(), dBias, channels);
  }

  /// A kernel of its own, since an empty sequence has a state but no chunk.
  void differentiateState(Memory dState) {
    Builder &builder = host.getBuilder();
    Index slice = host.getProgramId(0);
    Strip strip{sequences.get(host.getProgramId(1)), slice,
                window.loadFilter(slice)};
    int64_t length = dState.getShape()[2];
    auto storeAt = [&](Index position, Tile gradient) {
      store(sequences.orNan(gradient), dState,
            {strip.sequence.number, window.getChannels(slice),
             position + length});
    };

    // The filter never reaches the older tokens of a long state.
    loop(index(builder, length - halo), 1, [&](Index column) {
      Index position = column - length;
      storeAt(position, addFinalState(strip, getZeros(1)[0], position));
    });
    Rows rows = start(strip, index(builder, 0));
    for (int64_t u = 0; u < halo; ++u) {
      Scalar exists = u < strip.sequence.length;
      advance(strip, rows, fetch(strip, index(builder, u), exists), exists);
      Index position = index(builder, u - halo);
      storeAt(position, gather(strip, rows.dz, position));
      for (Tiles *kind : {&rows.x, &rows.dz})
        kind->erase(kind->begin());
    }
  }

  Host &host;
  const Sequences &sequences;
  CausalConv1dBackwardOp op;
  ConvWindow window;
  int64_t width, halo;
  /// Absent if they have no use.
  Memory dInput, dWeight, dBias;
  std::unique_ptr<ChunkSum> totals;
};

} // namespace

void lower(Host &host, const Sequences &sequences, CausalConv1dBackwardOp op) {
  BackwardBuilder(host, sequences, op).build();
}

} // namespace gdn::build
