// The fold of segments' summaries, which is the one serial stage. With the
// state transposed, as in Math/Stages.h, a segment gives
//
//   forwards     Z = H^T + Z M^T
//   backwards    dZ = G^T + dZ M
//
// A whole M may not fit a GPU's shared memory, so both operands are read in
// blocks, the state from where the last step left it.

#include "Algorithms.h"
#include "DeltaRule/SegmentStates.h"

using namespace mlir;

namespace gdn::build {
namespace {

/// With more, ptxas spills. The order of the sum is the same.
constexpr int64_t kBlock = 16;

/// One program's share: some rows of the states of one sequence and head.
struct Fold {
  /// `position` counts along the second dimension of a [B, T, HV, ...] buffer.
  StoredMatrix locate(Memory memory, Index position) const {
    return layout.locate(memory, {sequence.batch, position, head});
  }
  Tile read(Memory memory, Index position) const {
    return locate(memory, position).load(slice, keys);
  }
  void write(Tile state, Memory memory, Index position) const {
    locate(memory, position).store(state, slice, keys);
  }

  /// What the segment at `position` makes of `state`.
  Tile advance(const StoredMatrix &state, Memory transitions, Index position,
               Tile summary) const {
    StoredMatrix transition = locate(transitions, position);
    transition.transposed = !reverse;
    Index size = index(summary.getBuilder(), keys.valid);
    return loop(size, kBlock, summary, [&](Index first, Tiles sum) -> Tiles {
      Range block{first, kBlock, size - first};
      Tile lhs = state.load(slice, block);
      return {dot(lhs, transition.load(block, keys), sum[0])};
    })[0];
  }

  Sequence sequence;
  Index head;
  Range slice, keys;
  StateLayout layout;
  bool reverse;
};

/// Runs `body` for each of the first `spans` spans, value head and slice. It
/// may leave out empty ones.
void launchFold(Host &host, const Sequences &sequences, auto op, Index spans,
                int64_t size, bool reverse,
                function_ref<void(const Fold &)> body) {
  ScheduleKind kind = op.getScheduleAttr().getKind();
  bool hasWarps = getFamily(op.getScheduleAttr()).hasWarps;
  StateLayout layout(op);
  KernelOptions options{.name = reverse ? "delta_rule_fold_back"
                                        : "delta_rule_fold",
                        .mode = op.getDeterminism().getMode(),
                        .warps = hasWarps ? size / 16 : 1,
                        .mirror = !hasWarps && layout.needsMirror()};
  int64_t slices = llvm::divideCeilSigned(op.getValueSize(), size);
  auto program = [&] {
    Index first = host.getProgramId(0) * size;
    body({.sequence = sequences.get(host.getProgramId(2)),
          .head = host.getProgramId(1),
          .slice = {first, size, op.getValueSize() - first},
          .keys = {0, getTileSize(kind, op.getKeySize()), op.getKeySize()},
          .layout = layout,
          .reverse = reverse});
  };
  host.launch(options, {slices, op.getValueHeads(), spans}, program,
              sequences.getIdleSpans(0, slices * op.getValueHeads()));
}

} // namespace

void foldCuts(Host &host, const Sequences &sequences, const Segments &segments,
              DeltaRuleOperator op, Memory transitions, Memory cuts,
              bool reverse) {
  auto program = [&](const Fold &fold) {
    Scalar isReal = fold.sequence.number < sequences.getCount();
    when(isReal & segments.isCut(fold.sequence), [&] {
      Index first = segments.getFirstSlot(fold.sequence);
      Index interior = segments.countCuts(fold.sequence) - 1;
      loop(interior, 1, [&](Index step) {
        Index after = first + (reverse ? interior - step : step + 1);
        Index from = after - 1, to = after;
        if (reverse)
          std::swap(from, to);
        fold.write(fold.advance(fold.locate(cuts, from), transitions, after,
                                fold.read(cuts, to)),
                   cuts, to);
      });
    });
  };
  launchFold(host, sequences, op,
             segments.unlessShort(sequences.getSpanCount()), kFoldSlice,
             reverse, program);
}

void lower(Host &host, const Sequences &sequences, DeltaRuleFoldOp op) {
  sequences.requireSameTokens(op.getTransitions());
  sequences.requireOneEach(op.getInitialState());
  Memory summaries = host.get(op.getSummaries());
  Memory states = host.allocateResult(
      op.getStates(), {sequences.getBatchSize(), sequences.getTokens()});

  auto program = [&](const Fold &fold) {
    auto [number, batch, start, length] = fold.sequence;
    auto getRow = [&](const Operand &step) {
      return start + (op.getReverse() ? Operand(length - 1 - step) : step);
    };
    auto document = [&] {
      StoredMatrix initial = fold.layout.locate(host.get(op.getInitialState()),
                                                {number, fold.head});
      when(0 < length, [&] {
        fold.write(initial.load(fold.slice, fold.keys), states, getRow(0));
      });
      when(1 < length, [&] {
        fold.write(fold.read(summaries, getRow(0)), states, getRow(1));
      });
      loop(length - 2, 1, [&](Index step) {
        Index row = getRow(step + 1);
        fold.write(fold.advance(fold.locate(states, row),
                                host.get(op.getTransitions()), row,
                                fold.read(summaries, row)),
                   states, getRow(step + 2));
      });
    };
    sequences.dispatch(fold.sequence, document, [&](Scalar fill) {
      Tile state = filled(host.getBuilder(), {fold.slice.size, fold.keys.size},
                          fill.getElementType(), fill);
      loop(length, 1,
           [&](Index step) { fold.write(state, states, start + step); });
    });
  };
  launchFold(host, sequences, op, sequences.getSpanCount(),
             op.getScheduleAttr().getSlice(), op.getReverse(), program);
}

} // namespace gdn::build
