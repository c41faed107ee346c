// The chunked delta rule on slots, for any tokens from any position.
//
// A token's chunked output does not depend on later tokens. So a step records
// its tokens in the slot, and runs the chunked form's stages on the open chunk
// as far as it goes. Only its own rows meet the state's queries.
//
// A long call leaves its whole chunks to the chunked form's kernels. The step
// then runs twice: before them up to a chunk's edge, and after them on the
// rest.

#include "Algorithms.h"
#include "Batch/StatePool.h"
#include "DeltaRule/ChunkGatedDeltaRule.h"
#include "DeltaRule/Slots.h"

using namespace mlir;

namespace gdn::build {
namespace {

/// The tokens that a step takes at a time.
constexpr int64_t kPiece = tile::kSizeMultiple;

/// A sequence of a long call has these stretches, each from its cut to the
/// next.
enum Stretch : uint8_t { Head, Bulk, Tail, End, Cuts = End + 2 };

/// The start of the chunk of `size` tokens that has `position`.
Index getChunkStart(Index position, int64_t size) {
  return llvm::isPowerOf2_64(size) ? position & -size : position / size * size;
}

/// Runs `body` only if `condition` holds, and else keeps `values`.
Tiles onlyIf(Scalar condition, ArrayRef<Tile> values,
             function_ref<Tiles(Tiles)> body) {
  Index trips = select(condition, index(condition.getBuilder(), 1), 0);
  return loop(trips, 1, values, [&](Index, Tiles old) { return body(old); });
}

/// One program: a stretch of one sequence, on one part of its slot.
class Extension {
public:
  Extension(const Slots &slots, const SlotPart &part, Memory output,
            const Sequence &sequence, Index position, Index head, Range slice)
      : slots(slots), inputs(slots.inputs), builder(position.getBuilder()),
        part(part), output(output), sequence(sequence), position(position),
        end(position + sequence.length), head(head), slice(slice),
        size(inputs.schedule.getChunk()) {}

  /// Takes the slot from the least position `least` to `next`, and closes the
  /// chunks before that. Returns the state after the last token if `finishes`.
  Tile walk(Index least, Index next, Scalar finishes = {}) const {
    auto visit = [&](Index start, Tiles carried) -> Tiles {
      Index row = max(start - getChunkStart(next, size), 0);
      Index stop = min(start + size, end);
      loop(max(start, position), stop, kPiece, {}, [&](Index from, Tiles none) {
        answer(carried[0], row, from - start, getPiece(from, stop),
               min(stop - from, kPiece));
        return none;
      });

      Scalar closes = start + size <= next;
      Scalar goesOn = closes | (stop < end);
      Tile z = onlyIf(finishes ? goesOn | finishes : goesOn, carried[0],
                      [&](Tiles z) -> Tiles {
                        return {carry(z[0], {row, size, stop - start})};
                      })[0];
      when(closes, [&] {
        part.storeState(z);
        part.dropChunk(position - stop);
      });
      return {z};
    };
    return loop(getChunkStart(least, size), end, size, part.loadState(),
                visit)[0];
  }

  /// Whether the stretch is one token that neither needs nor closes another
  /// chunk than its own.
  Scalar isPlain(Index least, Index next) const {
    return equal(sequence.length, 1) &
           (max(position, next) < getChunkStart(least, size) + size);
  }

  /// The walk for such a token, in which the state is only read.
  void answerPlain() const {
    Tile z = part.loadState();
    Index zero = index(builder, 0), one = index(builder, 1);
    Chunk piece{
        {sequence.number, sequence.batch, sequence.start, one}, zero, kPiece};
    answer(z, zero, position - getChunkStart(position, size), piece, one,
           /*mayHaveDrafts=*/false);
  }

private:
  Chunk getPiece(Index from, Index stop) const {
    return {{sequence.number, sequence.batch, sequence.start, stop - position},
            from - position,
            kPiece};
  }

  /// Of the tokens in `rows`, with these queries.
  Step getStep(const Rows &rows, Tile q = {}) const {
    Tile k = part.loadKeys(rows);
    return makeStep(inputs, {q ? q : k, k}, part.loadGates(rows), rows.count);
  }

  /// U^T of the tokens in `rows`.
  Tile solve(const Step &step, const Narrowed &state, const Rows &rows) const {
    Tile values = part.loadValues(rows);
    return step.solve(slots.layout.keepsSurprises
                          ? values.t()
                          : step.getSurprise(state, values));
  }

  Tile carry(Tile z, const Rows &rows) const {
    Step step = getStep(rows);
    return step.carry(z, solve(step, step.narrow(z), rows));
  }

  /// Records the `count` tokens of `piece` and stores their outputs. `offset`
  /// tokens precede them in their chunk, which enters with the state `z` and
  /// starts at `row` of the slot.
  void answer(Tile z, Index row, Index offset, const Chunk &piece, Index count,
              bool mayHaveDrafts = true) const {
    Keys keys = inputs.loadKeys(piece, head / inputs.getGroupSize());
    Tile v = load(inputs.host.get(inputs.op.getV()), piece.at(head, slice));
    part.storeTokens({row + offset, kPiece, count}, keys.k,
                     inputs.getWalkGates(piece, head));
    if (!slots.layout.keepsSurprises)
      part.storeValues({row + offset, kPiece, count}, v);

    auto readOut = [&](Index tokens) {
      Rows known{row, size, offset + tokens};
      Step chunk =
          getStep(known, takeRows(keys.q, 0 - offset, size, known.count));
      Step own = chunk.take(offset, tokens, keys);
      Tile remainder = own.recallRemainder(z);
      Narrowed entering = own.narrow(z);
      if (slots.layout.keepsSurprises)
        part.storeValues(
            {row + offset, kPiece, tokens},
            keepFirst(inputs, own.getSurprise(entering, v), tokens).t());
      Tile recalled = own.recall(entering, remainder);
      Tile uT = keepFirst(inputs, solve(chunk, entering, known), known.count);
      return keepFirst(inputs, own.readOut(uT, own.weighRecalled(recalled)),
                       tokens);
    };
    Tile oT = mayHaveDrafts && slots.rollback > 0
                  ? shieldFromDrafts(piece, count, readOut)
                  : readOut(count);
    store(oT.t(), output, piece.at(head, slice));
  }

  /// A NaN or an overflow in a draft reaches earlier tokens, through products
  /// with zeros, and always as NaN. So while any output is NaN, those before
  /// the last draft are found again without it.
  Tile shieldFromDrafts(const Chunk &piece, Index count,
                        function_ref<Tile(Index tokens)> readOut) const {
    Index accepted = sequence.length - slots.rollback - piece.position;
    Index fewest = min(max(accepted, 1), count);
    Tile token = columns(iota(builder, kPiece), slice.size);
    Type f32 = builder.getF32Type();
    auto retry = [&](Index dropped, Tiles found) {
      return onlyIf(isNan(found[1]), found, [&](Tiles old) -> Tiles {
        Index tokens = count - dropped;
        Tile taken = token < tokens.to(builder.getI32Type());
        Tile oT = readOut(tokens);
        return {select(taken, oT, old[0]),
                maximum(maximum(select(taken, oT, 0.0)))};
      });
    };
    return loop(count - fewest + 1, 1,
                {filled(builder, token.getShape(), f32, 0.0),
                 filled(builder, {}, f32, double(NAN))},
                retry)[0];
  }

  const Slots &slots;
  const DeltaRuleInputs &inputs;
  Builder &builder;
  const SlotPart &part;
  Memory output;
  Sequence sequence;
  Index position, end, head;
  Range slice;
  /// Of a chunk.
  int64_t size;
};

class ExtendBuilder {
public:
  ExtendBuilder(Host &host, const Sequences &sequences, ExtendDeltaRuleOp op)
      : host(host), builder(host.getBuilder()), sequences(sequences), op(op),
        inputs(host, sequences, op),
        pool(host, sequences, op.getPool(), op.getSlots()), slots(inputs, op),
        output(host.allocateResult(
            op.getOutput(), {sequences.getBatchSize(), sequences.getTokens()})),
        finalState(
            host.allocateResult(op.getFinalState(), sequences.getCount())) {}

  void build() {
    // A call is long if a row has a chunk more than drafts can explain. The
    // bits are the same either way.
    Index inRow =
        sequences.isPacked() ? sequences.getCount() : index(builder, 1);
    Index spare = sequences.getTokens() - inRow * (slots.rollback + 1);
    isLong = min(max(spare, 0) / inputs.schedule.getChunk(), 1);
    Index stretch = host.makeArgument(Head);
    host.declareOwnLength(isLong);
    host.declareOwnLength(stretch);

    SmallVector<Operand> grid{inputs.getSliceCount(), op.getValueHeads(),
                              sequences.getSpanCount()};
    tile::LaunchOp step;
    host.onlyIf(isLong, [&] {
      findCuts();
      KernelOptions options = getWalkOptions(inputs, "delta_rule_extend",
                                             inputs.schedule.getSlice());
      options.stages = 1;
      step = host.launch(options, grid, [&] { run(stretch); });
      walkBulk();
    });
    host.relaunch(step, grid, stretch, int64_t(Tail));
  }

private:
  Index getPosition(const Sequence &sequence) {
    return load(host.get(op.getPositions()), {sequence.number})
        .to(builder.getIndexType());
  }

  /// The bulk is the whole chunks that the call closes. A sequence that has
  /// none, or no slot to serve it, is all tail.
  void findCuts() {
    cuts = host.allocate({sequences.getSpanCount(), int64_t(Cuts)},
                         builder.getI64Type());
    host.declareOwnLength(cuts);
    host.launch({.name = "delta_rule_cuts"}, {sequences.getSpanCount()}, [&] {
      Sequence sequence = sequences.get(host.getProgramId(0));
      Index zero = index(builder, 0), length = sequence.length;
      auto put = [&](Index bulk, Index tail) {
        store(listOf({zero, bulk, tail, length}, builder.getI64Type()), cuts,
              {sequence.number, Range{0, tile::kSizeMultiple, int64_t(Cuts)}});
      };
      auto cut = [&](Index slot) {
        int64_t size = inputs.schedule.getChunk();
        Index position = getPosition(sequence);
        Index from = getChunkStart(position + (size - 1), size);
        Index to = getChunkStart(position + length - slots.rollback, size);
        Scalar hasBulk =
            SlotPart(slots, slot, zero, zero).reach(position).first &
            (from < to);
        put(select(hasBulk, from - position, 0),
            select(hasBulk, to - position, 0));
      };
      pool.dispatch(sequence, cut, [&](Scalar) { put(zero, zero); });
    });
  }

  void walkBulk() {
    Sequences bulk = sequences.trim(cuts, Bulk);
    DeltaRuleInputs inBulk(host, bulk, op);
    inBulk.locateInPool = [&](Index number, Index head) {
      return slots.locateState(pool.getCheckedSlot(number), head);
    };
    walkChunks(inBulk, output, /*finalState=*/{});
  }

  void run(Index stretch) {
    Index head = host.getProgramId(1), sliceNumber = host.getProgramId(0);
    Range slice = inputs.getValueColumns(sliceNumber);
    Sequence whole = sequences.get(host.getProgramId(2));
    Index zero = index(builder, 0);
    // This stretch's cut and the next two. A short call has no table.
    Tiles cut = loop(isLong, 1, {zero, whole.length, zero}, [&](Index, Tiles) {
      Tiles found;
      for (int64_t ahead = 0; ahead < 3; ++ahead)
        found.push_back(load(cuts, {whole.number, stretch + ahead})
                            .to(zero.getElementType()));
      return found;
    });
    Sequence sequence = whole.trim(cut[0], cut[1]);
    Scalar isHead = equal(stretch, int64_t(Head));
    // The head also speaks for the bulk, which touches nothing but the state.
    Index advance = select(isHead, cut[2], sequence.length);

    StoredMatrix last =
        inputs.layout.locate(finalState, {sequence.number, head});
    Range keys = inputs.getKeyColumns();
    Scalar finishes = finalState ? equal(stretch, int64_t(Tail)) : Scalar();
    auto finish = [&](Tile state) {
      if (finishes)
        when(finishes, [&] { last.store(state, slice, keys); });
    };
    auto fill = [&](Scalar value) {
      loop(sequence.length, kPiece, [&](Index first) {
        store(value, output, Chunk{sequence, first, kPiece}.at(head, slice));
      });
      if (finishes)
        when(sequence.number < sequences.getCount(), [&] {
          finish(filled(builder, {slice.size, keys.size}, builder.getF32Type(),
                        sequences.orNan(value)));
        });
    };

    auto serve = [&](const SlotPart &part, Index position, Index least) {
      Scalar moves = 0 < advance;
      when(equal(position, 0), [&] {
        Tile first =
            inputs.layout
                .locate(host.get(op.getInitialState()), {sequence.number, head})
                .load(slice, keys);
        when(
            moves, [&] { part.storeState(first); },
            [&] { finish(sequences.orNan(first)); });
      });

      Index most = position + advance;
      Index next = select(isHead, most, max(least, most - slots.rollback));
      Extension extension(slots, part, output, sequence, position, head, slice);
      auto walk = [&] {
        finish(sequences.orNan(extension.walk(least, next, finishes)));
      };
      if (finishes)
        when(0 < most, walk);
      else if (inputs.family.hasWarps)
        walk();
      else
        when(
            extension.isPlain(least, next), [&] { extension.answerPlain(); },
            walk);
      when(moves, [&] { part.storeHeader(next, most); });
    };

    auto open = [&](Index slot) {
      SlotPart part(slots, slot, head, sliceNumber);
      Index position = getPosition(sequence) + cut[0];
      auto [isReached, least] = part.reach(position);
      when(
          isReached, [&] { serve(part, position, least); },
          [&] {
            fill(filled(builder, {}, builder.getF32Type(), double(NAN)));
          });
    };
    Scalar hasWork = 0 < advance;
    when(finishes ? hasWork | finishes : hasWork,
         [&] { pool.dispatch(sequence, open, fill); });
  }

  Host &host;
  Builder &builder;
  const Sequences &sequences;
  ExtendDeltaRuleOp op;
  DeltaRuleInputs inputs;
  StatePool pool;
  Slots slots;
  Memory output, finalState;
  /// 1 or 0.
  Index isLong;
  /// For each span of a long call, where its stretches start.
  Memory cuts;
};

} // namespace

void lower(Host &host, const Sequences &sequences, ExtendDeltaRuleOp op) {
  ExtendBuilder(host, sequences, op).build();
}

} // namespace gdn::build
