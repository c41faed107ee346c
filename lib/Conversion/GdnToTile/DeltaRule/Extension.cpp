#include "DeltaRule/Extension.h"

#include "Builder/Tags.h"
#include "DeltaRule/Schedule/Walks.h"

using namespace mlir;

namespace gdn::build {
namespace {

/// Runs `body` only if `condition` holds, and else keeps `values`.
Tiles onlyIf(Scalar condition, ArrayRef<Tile> values,
             function_ref<Tiles(Tiles)> body) {
  Index trips = select(condition, index(condition.getBuilder(), 1), 0);
  return loop(trips, 1, values, [&](Index, Tiles old) { return body(old); });
}

class Stepper : Extension {
public:
  explicit Stepper(const Extension &extension)
      : Extension(extension), inputs(slots.inputs),
        builder(position.getBuilder()), end(position + sequence.length),
        size(inputs.schedule.getChunk()) {}

  /// Closes the chunks before `next`. The tokens before `unanswered` have their
  /// rows and outputs already.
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
      // One more turn finds the state that leaves the chunk. Each turn starts
      // from the slot, since a GPU has no registers to hold a state.
      Index past = stop + select(ending ? closes | ends : closes,
                                 index(builder, kTurn), 0);
      loop(min(max(start, unanswered), stop), past, kTurn, [&](Index from) {
        Scalar leaves = stop <= from;
        Turn turn = record(from, stop, row, select(leaves, 0, from - start));
        Index behind = row + select(leaves, stop - start, 0);
        auto attempt = [&](Index tokens, const Tiles &found) {
          // Bands share the factors. A lone one finds them after its state, so
          // that wide keys have the shared memory for both.
          std::optional<Factored> shared;
          if (slots.getBandSize() < slice.size)
            shared = factorize(turn, tokens);
          return replaceOutputs(found, tokens, [&](const Band &band) {
            Tile z = getState(band, behind);
            auto close = [&]() -> Tiles {
              leave(band, z);
              return {getZeros()};
            };
            auto go = [&]() -> Tiles {
              return {
                  answer(shared ? *shared : factorize(turn, tokens), band, z)};
            };
            return rarely(leaves, close, go)[0];
          });
        };
        storeOutputs(turn.tokens, shieldFromDrafts(turn, attempt));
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
  struct Turn {
    Chunk tokens;
    Index count, row, offset;
    Keys keys;
  };

  /// A chunk as far as its `known` rows, of which the last are a turn's.
  struct Factored {
    Chunk tokens;
    Rows known, ownRows;
    Step chunk, own;
  };

  /// Puts the keys and gates of the tokens from `from` on into the slot.
  Turn record(Index from, Index stop, Index row, Index offset) const {
    Chunk tokens{
        {sequence.number, sequence.batch, sequence.start, stop - position},
        from - position,
        kTurn};
    Index count = min(max(stop - from, 0), kTurn);
    Keys keys = inputs.loadKeys(tokens, head / inputs.getGroupSize());
    part.storeTokens({row + offset, kTurn, count}, keys.k,
                     inputs.getWalkGates(tokens, head));
    return {tokens, count, row, offset, keys};
  }

  /// Of the tokens in `rows`, with these queries.
  Step getStep(const Rows &rows, Tile q = {}) const {
    Tile k = part.loadKeys(rows);
    return makeStep(inputs, {q ? q : k, k}, part.loadGates(rows), rows.count);
  }

  /// Up to the first `count` tokens of `turn`.
  Factored factorize(const Turn &turn, Index count) const {
    Rows known{turn.row, size, turn.offset + count};
    Step chunk = getStep(
        known, takeRows(turn.keys.q, 0 - turn.offset, size, known.count));
    return {turn.tokens,
            known,
            {turn.row + turn.offset, kTurn, count},
            chunk,
            chunk.take(turn.offset, count, turn.keys)};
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

  /// Records the surprises of a turn's tokens, and gives their O^T. Their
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

  // A turn's outputs are the O^T of each band.

  Tile getZeros() const {
    return filled(builder, {slots.getBandSize(), kTurn}, builder.getF32Type(),
                  0.0);
  }

  Tile isAmongFirst(Index tokens) const {
    return columns(iota(builder, kTurn) < tokens.to(builder.getI32Type()),
                   slots.getBandSize());
  }

  /// Those of the first `tokens` become what `find` gives.
  Tiles replaceOutputs(const Tiles &outputs, Index tokens,
                       function_ref<Tile(const Band &)> find) const {
    int64_t rows = slots.getBandSize();
    auto replace = [&](Index first, Tiles all) {
      Tile found = find(slots.getBand(slice, first));
      for (auto [number, oT] : llvm::enumerate(all))
        oT = select(equal(first, int64_t(number) * rows),
                    select(isAmongFirst(tokens), found, oT), oT);
      return all;
    };
    return loop(index(builder, slice.size), rows, outputs, replace);
  }

  void storeOutputs(const Chunk &tokens, const Tiles &outputs) const {
    for (auto [number, oT] : llvm::enumerate(outputs)) {
      Index first = index(builder, int64_t(number) * slots.getBandSize());
      store(oT.t(), output,
            tokens.at(head, slots.getBand(slice, first).values));
    }
  }

  /// `answer` for one token in the slot's first chunk. Its key and its query
  /// share each product, so that it passes once over the state and the keys.
  void answerLone(Index offset) const {
    Index zero = index(builder, 0), one = index(builder, 1);
    Band band{zero, slice};
    Tile z = part.loadState(band);
    Chunk turn{
        {sequence.number, sequence.batch, sequence.start, one}, zero, kTurn};
    if (inputs.op.hasChannelGates())
      return storeOutputs(
          turn, {answer(factorize(record(position, end, zero, offset), one),
                        band, z)});

    auto get = [&](Value tensor, Index head, const Range &range) {
      return load(inputs.host.get(tensor),
                  {sequence.batch, sequence.start, head, range})
          .toF32();
    };
    Index keyHead = head / inputs.getGroupSize();
    Range channels = inputs.getKeyColumns();
    Tile q = get(inputs.op.getQ(), keyHead, channels);
    Tile kT = rows(get(inputs.op.getK(), keyHead, channels), kTurn);
    Tile vT = rows(get(inputs.op.getV(), head, slice), kTurn);
    Rows row{offset, kTurn, one}, known{zero, size, offset + 1};
    part.storeTokens(row, kT.t(), inputs.getWalkGates(turn, head));

    Step chunk = getStepOfLast(known, q);
    Tile isKey = columns(iota(builder, kTurn) < 1, channels.size);
    Tile keyThenQuery = select(isKey, kT, rows(q, kTurn)).t();
    Step own = chunk.take(offset, one, {keyThenQuery, keyThenQuery});
    Narrowed entering = own.narrow(z);
    Factored steps{turn, known, row, chunk, own};
    recordSurprises(steps, band, own.getSurprise(entering, vT.t()));
    Tile recalled = takeRows(own.recall(entering, {}).t(), one, kTurn, one);
    storeOutputs(turn, {readOut(steps, band, recalled.t())});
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
      const Turn &turn,
      function_ref<Tiles(Index tokens, const Tiles &)> attempt) const {
    Tiles outputs(slice.size / slots.getBandSize(), getZeros());
    if (slots.rollback == 0)
      return attempt(turn.count, outputs);
    Index accepted = sequence.length - slots.rollback - turn.tokens.position;
    Index fewest = min(max(accepted, 1), turn.count);
    // The last value is NaN while one of the latest outputs is.
    auto retry = [&](Index dropped, Tiles found) {
      return onlyIf(isNan(found.back()), found, [&](Tiles old) {
        Index tokens = turn.count - dropped;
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
    outputs = loop(turn.count - fewest + 1, 1, outputs, retry);
    outputs.pop_back();
    return outputs;
  }

  const DeltaRuleInputs &inputs;
  Builder &builder;
  Index end;
  /// Of a chunk.
  int64_t size;
};

} // namespace

void extendSlot(const Extension &extension, Index least, Index next,
                const Ending &ending) {
  Stepper stepper(extension);
  auto walk = [&] { stepper.walk(least, next, extension.position, ending); };
  if (ending)
    when(0 < extension.position + extension.sequence.length, walk);
  else if (extension.slots.inputs.family.hasWarps)
    walk();
  else
    stepper.stepOrWalk(least, next);
}

} // namespace gdn::build
