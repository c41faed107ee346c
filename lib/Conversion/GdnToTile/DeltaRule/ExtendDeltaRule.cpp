// The chunked delta rule on slots, for any tokens from any position.
//
// A long call leaves its whole chunks to the chunked form's kernels. The step
// then runs twice: before them up to a chunk's edge, and after them on the
// rest.

#include "Algorithms.h"
#include "Batch/StatePool.h"
#include "DeltaRule/ChunkGatedDeltaRule.h"
#include "DeltaRule/Extension.h"

using namespace mlir;

namespace gdn::build {
namespace {

/// A sequence of a long call has these stretches, each from its cut to the
/// next.
enum Stretch : uint8_t { Head, Bulk, Tail, End, Cuts = End + 2 };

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
          getWalkOptions(inputs, "delta_rule_extend", slots.getBandSize());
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
      loop(index(builder, slice.size), slots.getBandSize(),
           [&](Index first) { body(slots.getBand(slice, first)); });
    };
    auto fill = [&](Scalar value) {
      loop(sequence.length, kTurn, [&](Index first) {
        store(value, output, Chunk{sequence, first, kTurn}.at(head, slice));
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
      extendSlot({slots, part, output, sequence, position, head, slice}, least,
                 next, {finishes, finish});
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
