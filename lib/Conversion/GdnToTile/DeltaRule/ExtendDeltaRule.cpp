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
#include "Builder/Tags.h"
#include "DeltaRule/ChunkGatedDeltaRule.h"
#include "DeltaRule/Slots.h"

#include <numeric>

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

/// A band is one turn for all the warps. Each warp finds the chunk's factors
/// for itself, so they are few, and two blocks fit on a processor.
int64_t getBandSize(const DeltaRuleInputs &inputs) {
  int64_t slice = inputs.schedule.getSlice();
  return inputs.family.hasWarps ? std::gcd(slice, 64) : slice;
}

/// The band from row `first` of a program's `slice`.
Band getBand(const DeltaRuleInputs &inputs, const Range &slice, Index first) {
  int64_t size = getBandSize(inputs);
  if (size == slice.size)
    return {index(first.getBuilder(), 0), slice};
  bool isWhole = inputs.op.getValueSize() % slice.size == 0;
  return {first,
          {slice.offset + first, size,
           isWhole ? size : Operand(slice.valid - first)}};
}

/// Who takes the state after the last token, and whether in this run.
struct Ending {
  explicit operator bool() const { return bool(isWanted); }

  Scalar isWanted;
  std::function<void(const Band &, Tile)> take;
};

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
  /// chunks before that. The tokens before `unanswered` have their rows and
  /// outputs already.
  void walk(Index least, Index next, Index unanswered,
            const Ending &ending = {}) const {
    Index begin = getChunkStart(least, size);
    auto visit = [&](Index start) {
      Index row = max(start - getChunkStart(next, size), 0);
      Index stop = min(start + size, end);
      Scalar closes = start + size <= next;
      Scalar ends = ending ? ending.isWanted & equal(stop, end) : Scalar();
      auto leave = [&](const Band &band, Tile z) {
        when(closes, [&] { part.storeState(band, z); });
        if (ending)
          when(ends, [&] { ending.take(band, z); });
      };
      // A turn after the last piece finds the state that leaves the chunk. Each
      // starts from the slot, since a GPU has no registers to hold a state.
      Index past = stop + select(ending ? closes | ends : closes,
                                 index(builder, kPiece), 0);
      loop(min(max(start, unanswered), stop), past, kPiece, [&](Index from) {
        Scalar leaves = stop <= from;
        Piece piece = record(from, stop, row, select(leaves, 0, from - start));
        auto attempt = [&](Index tokens, const Tiles &found) {
          // Bands share the factors. A lone one finds them after its state, so
          // that wide keys have the shared memory for both.
          std::optional<Factored> steps;
          if (getBandSize(inputs) < slice.size)
            steps = factorize(piece, tokens);
          return replaceOutputs(found, tokens, [&](const Band &band) {
            Tile z = getState(band, row + select(leaves, stop - start, 0));
            return rarely(
                leaves, [&] { return leave(band, z), Tiles{getZeros()}; },
                [&] {
                  return Tiles{answer(steps ? *steps : factorize(piece, tokens),
                                      band, z)};
                })[0];
          });
        };
        storeOutputs(piece.tokens, shieldFromDrafts(piece, attempt));
      });
      when(closes, [&] { part.dropChunk(position - stop); });
    };
    loop(begin, ending ? max(end, select(ending.isWanted, begin + 1, 0)) : end,
         size, visit);
  }

  /// The same on a CPU, where a lone token reads the stored state in place, and
  /// leaves the walk nothing to do unless its chunk closes.
  void stepOrWalk(Index least, Index next) const {
    Index start = getChunkStart(least, size);
    Scalar isLone = equal(sequence.length, 1) & (position < start + size);
    when(isLone, [&] { answerLone(position - start); });
    walk(least, next, select(isLone, end, position));
  }

private:
  /// The tokens of one turn. `offset` others precede them in their chunk, which
  /// starts at `row` of the slot.
  struct Piece {
    Chunk tokens;
    Index count, row, offset;
    Keys keys;
  };

  /// A chunk as far as its `known` rows, of which the last are a piece's.
  struct Factored {
    Chunk tokens;
    Rows known, ownRows;
    Step chunk, own;
  };

  /// Puts the keys and gates of the tokens from `from` on into the slot.
  Piece record(Index from, Index stop, Index row, Index offset) const {
    Chunk tokens{
        {sequence.number, sequence.batch, sequence.start, stop - position},
        from - position,
        kPiece};
    Index count = min(max(stop - from, 0), kPiece);
    Keys keys = inputs.loadKeys(tokens, head / inputs.getGroupSize());
    part.storeTokens({row + offset, kPiece, count}, keys.k,
                     inputs.getWalkGates(tokens, head));
    return {tokens, count, row, offset, keys};
  }

  /// Of the tokens in `rows`, with these queries.
  Step getStep(const Rows &rows, Tile q = {}) const {
    Tile k = part.loadKeys(rows);
    return makeStep(inputs, {q ? q : k, k}, part.loadGates(rows), rows.count);
  }

  /// Up to the first `count` tokens of `piece`.
  Factored factorize(const Piece &piece, Index count) const {
    Rows known{piece.row, size, piece.offset + count};
    Step chunk = getStep(
        known, takeRows(piece.keys.q, 0 - piece.offset, size, known.count));
    return {piece.tokens,
            known,
            {piece.row + piece.offset, kPiece, count},
            chunk,
            chunk.take(piece.offset, count, piece.keys)};
  }

  /// The state after the slot's first `count` rows.
  Tile getState(const Band &band, Index count) const {
    auto carry = [&](Index first, Tiles z) -> Tiles {
      AgainScope afresh(builder);
      Rows rows{first, size, count - first};
      Step step = getStep(rows);
      return {step.carry(z[0], step.solve(part.loadSurprises(rows, band)))};
    };
    return loop(count, size, part.loadState(band), carry)[0];
  }

  /// Records the surprises of a piece's tokens, and gives their O^T. Their
  /// chunk enters with the state `z`.
  Tile answer(const Factored &steps, const Band &band, Tile z) const {
    const Step &own = steps.own;
    Tile v = load(inputs.host.get(inputs.op.getV()),
                  steps.tokens.at(head, band.values));
    Tile remainder = own.recallRemainder(z);
    Narrowed entering = own.narrow(z);
    recordSurprises(steps, band, own.getSurprise(entering, v));
    return readOut(steps, band, own.recall(entering, remainder));
  }

  void recordSurprises(const Factored &steps, const Band &band,
                       Summand surprises) const {
    surprises.first = keepFirst(inputs, surprises.first, steps.ownRows.count);
    part.storeSurprises(steps.ownRows, band, surprises.getTerms());
  }

  Tile readOut(const Factored &steps, const Band &band, Tile recalled) const {
    const Step &own = steps.own;
    Tile uT = keepFirst(
        inputs, steps.chunk.solve(part.loadSurprises(steps.known, band)),
        steps.known.count);
    return keepFirst(inputs, own.readOut(uT, own.weighRecalled(recalled)),
                     steps.ownRows.count);
  }

  // A piece's outputs are the O^T of each band.

  Tile getZeros() const {
    return filled(builder, {getBandSize(inputs), kPiece}, builder.getF32Type(),
                  0.0);
  }

  Tile isAmongFirst(Index tokens) const {
    return columns(iota(builder, kPiece) < tokens.to(builder.getI32Type()),
                   getBandSize(inputs));
  }

  /// Those of the first `tokens` become what `find` gives.
  Tiles replaceOutputs(const Tiles &outputs, Index tokens,
                       function_ref<Tile(const Band &)> find) const {
    int64_t rows = getBandSize(inputs);
    auto replace = [&](Index first, Tiles all) {
      Tile found = find(getBand(inputs, slice, first));
      for (auto [number, oT] : llvm::enumerate(all))
        oT = select(equal(first, int64_t(number) * rows),
                    select(isAmongFirst(tokens), found, oT), oT);
      return all;
    };
    return loop(index(builder, slice.size), rows, outputs, replace);
  }

  void storeOutputs(const Chunk &tokens, const Tiles &outputs) const {
    for (auto [number, oT] : llvm::enumerate(outputs)) {
      Index first = index(builder, int64_t(number) * getBandSize(inputs));
      store(oT.t(), output,
            tokens.at(head, getBand(inputs, slice, first).values));
    }
  }

  /// `answer` for one token in the slot's first chunk. Its key and its query
  /// share each product, so that it passes once over the state and the keys.
  void answerLone(Index offset) const {
    Index zero = index(builder, 0), one = index(builder, 1);
    Band band{zero, slice};
    Tile z = part.loadState(band);
    Chunk piece{
        {sequence.number, sequence.batch, sequence.start, one}, zero, kPiece};
    if (inputs.op.hasChannelGates())
      return storeOutputs(
          piece, {answer(factorize(record(position, end, zero, offset), one),
                         band, z)});

    auto get = [&](Value tensor, Index head, const Range &range) {
      return load(inputs.host.get(tensor),
                  {sequence.batch, sequence.start, head, range})
          .toF32();
    };
    Index keyHead = head / inputs.getGroupSize();
    Range channels = inputs.getKeyColumns();
    Tile q = get(inputs.op.getQ(), keyHead, channels);
    Tile kT = rows(get(inputs.op.getK(), keyHead, channels), kPiece);
    Tile vT = rows(get(inputs.op.getV(), head, slice), kPiece);
    Rows row{offset, kPiece, one}, known{zero, size, offset + 1};
    part.storeTokens(row, kT.t(), inputs.getWalkGates(piece, head));

    Step chunk = getStepOfLast(known, q);
    Tile isKey = columns(iota(builder, kPiece) < 1, channels.size);
    Tile keyThenQuery = select(isKey, kT, rows(q, kPiece)).t();
    Step own = chunk.take(offset, one, {keyThenQuery, keyThenQuery});
    Narrowed entering = own.narrow(z);
    Factored steps{piece, known, row, chunk, own};
    recordSurprises(steps, band, own.getSurprise(entering, vT.t()));
    Tile recalled = takeRows(own.recall(entering, {}).t(), one, kPiece, one);
    storeOutputs(piece, {readOut(steps, band, recalled.t())});
  }

  /// Of the tokens in `known`, but with only the last one's row of P. T needs
  /// no column of K K^T for that token, so its query takes the place.
  Step getStepOfLast(const Rows &known, Tile q) const {
    Tile k = part.loadKeys(known);
    Gates gates = part.loadGates(known);
    Tile isLast =
        equal(iota(builder, size) + 1, known.count.to(builder.getI32Type()));
    Keys keys{select(rows(isLast, q.getShape()[0]), columns(q, size), k), k};
    RowScales scales =
        computeScales(keys, inputs.getScale(), inputs.op.getQkL2norm());
    Decays decays(gates.g);
    Tile pairs = keepFirst(inputs, dot(k, keys.q.t()), known.count);
    return {keys, build::factorize(scales, {.kk = pairs, .qk = pairs.t()},
                                   decays, gates.beta,
                                   Precisions::choose(inputs.getOperandType(),
                                                      /*backward=*/false))};
  }

  /// A NaN or an overflow in a draft reaches earlier tokens, through products
  /// with zeros, and always as NaN. So while any output is NaN, those before
  /// the last draft are found again without it.
  Tiles shieldFromDrafts(
      const Piece &piece,
      function_ref<Tiles(Index tokens, const Tiles &)> attempt) const {
    Tiles outputs(slice.size / getBandSize(inputs), getZeros());
    if (slots.rollback == 0)
      return attempt(piece.count, outputs);
    Index accepted = sequence.length - slots.rollback - piece.tokens.position;
    Index fewest = min(max(accepted, 1), piece.count);
    // The last value is NaN while one of the latest outputs is.
    auto retry = [&](Index dropped, Tiles found) {
      return onlyIf(isNan(found.back()), found, [&](Tiles old) {
        Index tokens = piece.count - dropped;
        old.pop_back();
        Tiles all = attempt(tokens, old);
        Tile most = all.front();
        for (Tile oT : llvm::drop_begin(all))
          most = max(most, oT);
        all.push_back(
            maximum(maximum(select(isAmongFirst(tokens), most, 0.0))));
        return all;
      });
    };
    outputs.push_back(filled(builder, {}, builder.getF32Type(), double(NAN)));
    outputs = loop(piece.count - fewest + 1, 1, outputs, retry);
    outputs.pop_back();
    return outputs;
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
      KernelOptions options =
          getWalkOptions(inputs, "delta_rule_extend", getBandSize(inputs));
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
            SlotPart(slots, slot, zero, zero).reach(position, zero).first &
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
    auto finish = [&](const Band &band, Tile state) {
      last.store(sequences.orNan(state), band.values, keys);
    };
    auto inBands = [&](function_ref<void(const Band &)> body) {
      loop(index(builder, slice.size), getBandSize(inputs),
           [&](Index first) { body(getBand(inputs, slice, first)); });
    };
    auto fill = [&](Scalar value) {
      loop(sequence.length, kPiece, [&](Index first) {
        store(value, output, Chunk{sequence, first, kPiece}.at(head, slice));
      });
      if (finishes)
        when(finishes & (sequence.number < sequences.getCount()), [&] {
          inBands([&](const Band &band) {
            finish(band, filled(builder, {band.values.size, keys.size},
                                builder.getF32Type(), value));
          });
        });
    };

    auto serve = [&](const SlotPart &part, Index position, Index least) {
      Scalar moves = 0 < advance;
      auto start = [&](const Band &band) {
        Tile first =
            inputs.layout
                .locate(host.get(op.getInitialState()), {sequence.number, head})
                .load(band.values, keys);
        // Only a run that finishes has work without tokens.
        when(
            moves, [&] { part.storeState(band, first); },
            [&] { finish(band, first); });
      };
      when(equal(position, 0), [&] { inBands(start); });

      Index most = position + advance;
      Index next = select(isHead, most, max(least, most - slots.rollback));
      Extension extension(slots, part, output, sequence, position, head, slice);
      auto walk = [&] {
        extension.walk(least, next, position, {finishes, finish});
      };
      if (finishes)
        when(0 < most, walk);
      else if (inputs.family.hasWarps)
        walk();
      else
        extension.stepOrWalk(least, next);
      when(moves, [&] { part.storeHeader(next, most); });
    };

    auto open = [&](Index slot) {
      SlotPart part(slots, slot, head, sliceNumber);
      Index first = getPosition(sequence);
      auto [isReached, least] = part.reach(first, cut[0]);
      when(
          isReached, [&] { serve(part, first + cut[0], least); },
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
