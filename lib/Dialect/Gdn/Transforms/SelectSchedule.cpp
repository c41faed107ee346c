// The table of schedules. Tuning happens offline, and edits this file.

#include "gdn/Dialect/Gdn/IR/Gdn.h"
#include "gdn/Dialect/Gdn/IR/Processors.h"
#include "gdn/Dialect/Gdn/Transforms/Passes.h"
#include "gdn/Runtime/Target.h"

namespace gdn {
#define GEN_PASS_DEF_SELECTSCHEDULE
#include "gdn/Dialect/Gdn/Transforms/Passes.h.inc"
} // namespace gdn

using namespace mlir;
using namespace gdn;

namespace {

struct Sizes {
  int64_t chunk, slice, stages;
};

ScheduleKind getKind(const Target &target) {
  return target.isCuda() ? ScheduleKind::Mma : ScheduleKind::Simd;
}

int64_t getElementBytes(Value tensor) {
  return getElementTypeOrSelf(tensor).getIntOrFloatBitWidth() / 8;
}

Sizes choose(ConvOperator op, const Target &target) {
  int64_t channels = getTileSize(getKind(target), op.getChannels());
  // A CPU keeps the window in L1, and the backward has twice the tiles.
  int64_t most = isa<CausalConv1dBackwardOp>(*op) ? 256 : 512;
  if (!target.isCuda())
    return {64, std::min(channels, most), 1};
  // Four warps, with 16 bytes for each thread, or 4 in an update.
  bool updates = isa<CausalConv1dUpdateOp>(*op);
  int64_t slice = (updates ? 512 : 2048) / getElementBytes(op.getInput());
  return {64, std::min(channels, slice), updates ? 1 : 2};
}

/// Whether one direction of the delta rule fits a GPU's shared memory.
bool fits(DeltaRuleOperator op, const Target &target, bool backward,
          Sizes sizes) {
  auto [chunk, slice, stages] = sizes;
  int64_t keys = getTileSize(getKind(target), op.getKeySize());
  int64_t bytes = getElementBytes(op.getK());
  // The terms of T and P that every chunk takes. The reverse walk has fewer.
  bool adapts = getElementTypeOrSelf(op.getK()).isBF16();
  int64_t terms = bytes == 4 || adapts ? 2 : backward ? 3 : 5;
  int64_t vectors = !adapts ? 5 : backward ? 6 : 7;
  // A walk holds stages of q, k, v, those and the vectors. O passes through on
  // its way out, in the backward so does the state, and so may two more terms.
  int64_t stage =
      chunk * ((2 * keys + slice + terms * chunk) * bytes + 4 * vectors);
  int64_t passing = std::max({chunk * slice, backward ? keys * slice : 0,
                              adapts ? 2 * chunk * chunk : 0});
  // Gates of channels make two matrices of k, of which one has two terms.
  int64_t wide = op.hasChannelGates() ? chunk * keys * 4 : 0;
  stage += wide ? wide + keys * 4 : 0;
  int64_t walk = stages * stage + passing * bytes;
  // The gradients hold q and k, and stages of thin slices of six matrices.
  int64_t slices =
      2 * std::max<int64_t>(16 * keys * bytes, 8192) + 4 * 32 * chunk * bytes;
  // Four f32 matrices of pairs take turns with those. They need room of their
  // own if one slice is all of V, or with gates of channels if inputs are f32.
  int64_t pairs = 16 * chunk * chunk;
  int64_t turns = std::max(stages * slices, pairs);
  if (op.hasChannelGates() ? bytes == 4 : op.getValueSize() <= 32)
    turns = stages * slices + pairs;
  int64_t gradients =
      backward ? 2 * chunk * keys * bytes + 2 * wide + turns : 0;
  return std::max(walk, gradients) <= target.sharedBytes;
}

/// The delta rule in one direction, with chunks of at most `chunk` on a GPU.
Sizes fit(DeltaRuleOperator op, const Target &target, bool backward,
          int64_t chunk) {
  int64_t keys = getTileSize(getKind(target), op.getKeySize());
  int64_t values = getTileSize(getKind(target), op.getValueSize());
  // Work inside a chunk grows with its size. A CPU gets nothing for it but
  // fewer passes over the backward's two states.
  if (!target.isCuda())
    return {backward ? 32 : kSimdStateChunk, values, 1};

  // The state passes through shared memory on its way in and out.
  int64_t bytes = getElementBytes(op.getK());
  int64_t slice = std::min<int64_t>(values, keys * bytes > 256 ? 64 : 128);
  // The backward's slices of two states would not fit twice. And a slice that
  // is all of V is fetched a head ahead, when gates of channels need its room.
  bool isLone = op.hasChannelGates() && op.getValueSize() <= 32;
  int64_t stages = backward && (keys * bytes > 512 || isLone) ? 1 : 2;
  while (chunk > 16 && !fits(op, target, backward, {chunk, slice, stages}))
    chunk /= 2;
  while (slice > 16 && !fits(op, target, backward, {chunk, slice, stages}))
    slice /= 2;
  return {chunk, slice,
          fits(op, target, backward, {chunk, slice, stages}) ? stages : 1};
}

bool isBackward(DeltaRuleOperator op) {
  return isa<GatedDeltaRuleBackwardOp, DeltaRuleSummaryBackwardOp>(*op);
}

bool hasSegments(DeltaRuleOperator op) {
  DeterminismAttr determinism = op.getDeterminism();
  return determinism.getSegment() || determinism.getMode() == Mode::Nondet;
}

/// The SMs of the target's most common GPU for training.
int64_t countProcessors(const Target &target) {
  return llvm::StringSwitch<int64_t>(target.name)
      .Case("sm_80", 108)
      .Case("sm_86", 82)
      .Case("sm_90a", 132)
      .Case("sm_100", 148)
      .Case("sm_120", 170)
      .Default(128);
}

/// A second arrangement costs a third more compile time. Narrower heads than
/// these leave room on an SM, and have few rows to split.
void offerProcessors(Operator op, const Target &target) {
  constexpr int64_t kNarrowHead = 64;
  if (!isa<ChunkGatedDeltaRuleOp, GatedDeltaRuleBackwardOp, ExtendDeltaRuleOp>(
          *op) ||
      !target.isCuda() || op->hasAttr(kProcessorsAttr))
    return;
  auto rule = cast<DeltaRuleOperator>(*op);
  if (!hasSegments(rule) && rule.getValueSize() > kNarrowHead)
    op->setAttr(kProcessorsAttr,
                Builder(op).getI64IntegerAttr(countProcessors(target)));
}

/// Whether walks start from given states, and also from those at cuts.
bool hasTwoStarts(DeltaRuleOperator op) {
  auto backward = dyn_cast<GatedDeltaRuleBackwardOp>(*op);
  bool hasPieces = isa<ChunkGatedDeltaRuleOp>(*op) && getProcessors(op) > 0;
  return (hasSegments(op) || hasPieces) &&
         (op.getInitialState() || (backward && backward.getDFinalState()));
}

/// The chunked form, its backward, and their summaries. A GPU gives them all
/// one chunk, so that a state has the same bits whichever of them finds it.
Sizes choose(DeltaRuleOperator op, const Target &target) {
  // An f32 product is three times the code, on operands of twice the registers.
  // With gates of channels, each doubling of a chunk costs a level of products.
  int64_t chunk =
      getElementBytes(op.getK()) == 4 || op.hasChannelGates() ? 32 : 64;
  bool backward = isBackward(op);
  Sizes sizes =
      fit(op, target, backward, fit(op, target, !backward, chunk).chunk);

  // A walk that may start from either of two f32 states reads both.
  int64_t keys = getTileSize(getKind(target), op.getKeySize());
  if (target.isCuda() && hasTwoStarts(op))
    while (2 * keys * sizes.slice * 4 > target.sharedBytes)
      sizes.slice /= 2;
  return sizes;
}

Sizes choose(RecurrentGatedDeltaRuleOp op, const Target &target) {
  int64_t values = getTileSize(getKind(target), op.getValueSize());
  return {16, std::min<int64_t>(values, 32), 1};
}

Sizes choose(DeltaRuleFoldOp, const Target &) { return {16, kFoldSlice, 1}; }

Sizes choose(LinearOp op, const Target &target) {
  int64_t outputs =
      getTileSize(getKind(target), op.getWeight().getType().getDimSize(0));
  return {64, std::min<int64_t>(outputs, 128), target.isCuda() ? 2 : 1};
}

Sizes choose(AttentionOp op, const Target &target) {
  if (!target.isCuda())
    return {64, 64, 1};
  int64_t size = std::max(op.getK().getType().getDimSize(3),
                          op.getV().getType().getDimSize(3));
  int64_t bytes = getElementBytes(op.getK());
  int64_t row = std::min<int64_t>(getTileSize(getKind(target), size), 256);
  // 16 KB of keys in each stage, and as much of values.
  return {bytes == 4 ? 32 : 64,
          std::clamp<int64_t>(16384 / (row * bytes), 16, 64), 2};
}

Sizes choose(NormOperator op, const Target &target) {
  int64_t size = getTileSize(getKind(target), op.getSize());
  return {target.isCuda() ? 16 : 64, std::min<int64_t>(size, 256), 1};
}

Sizes lookUp(Operator op, const Target &target) {
  return visitOperator(op, [&](auto typed) { return choose(typed, target); });
}

/// A group of four warps owns 64 rows of a product, and a block has registers
/// for two groups with 128 columns of the state.
std::optional<Sizes> lookUpWgmma(Operator op) {
  auto rule = dyn_cast<DeltaRuleOperator>(*op);
  if (!rule || isa<RecurrentGatedDeltaRuleOp>(*op) ||
      getElementBytes(rule.getK()) != 2 || rule.hasChannelGates())
    return std::nullopt;
  int64_t keys = rule.getKeySize(), values = rule.getValueSize();
  if ((keys != 64 && keys != 128) || (values != 64 && values % 128 != 0))
    return std::nullopt;
  return Sizes{64, std::min<int64_t>(values, 128), 2};
}

LogicalResult checkWgmma(Operator op, ScheduleAttr schedule) {
  if (!lookUpWgmma(op))
    return op.emitOpError("has a 'wgmma' schedule, which is only for the "
                          "chunked delta rule in 16 bits, with keys of 64 or "
                          "128 and values of 64 or a multiple of 128");
  if (schedule.getChunk() != 64 ||
      (schedule.getSlice() != 64 && schedule.getSlice() != 128))
    return op.emitOpError("needs a 'chunk' of 64 and a 'slice' of 64 or 128 "
                          "for 'wgmma', got ")
           << schedule.getChunk() << " and " << schedule.getSlice();
  return success();
}

/// The stages change no bit, so an author's schedule gets as many as fit.
void limitStages(Operator op, const Target &target) {
  auto rule = dyn_cast<DeltaRuleOperator>(*op);
  ScheduleAttr given = op.getScheduleAttr();
  if (!rule || isa<RecurrentGatedDeltaRuleOp>(*op) ||
      given.getKind() != ScheduleKind::Mma || !target.isCuda())
    return;
  Sizes sizes{given.getChunk(), given.getSlice(), given.getStages()};
  while (sizes.stages > 1 && !(fits(rule, target, false, sizes) &&
                               fits(rule, target, isBackward(rule), sizes)))
    --sizes.stages;
  op.setScheduleAttr(ScheduleAttr::get(op.getContext(), given.getKind(),
                                       sizes.chunk, sizes.slice, sizes.stages));
}

/// What `wgmma` does not suit gets the target's default.
LogicalResult assignSchedule(Operator op, const Target &target,
                             bool wantsWgmma) {
  ScheduleKind kind = getKind(target);
  if (op.getScheduleAttr()) {
    limitStages(op, target);
  } else {
    offerProcessors(op, target);
    std::optional<Sizes> found = wantsWgmma ? lookUpWgmma(op) : std::nullopt;
    auto [chunk, slice, stages] = found ? *found : lookUp(op, target);
    op.setScheduleAttr(ScheduleAttr::get(op.getContext(),
                                         found ? ScheduleKind::Wgmma : kind,
                                         chunk, slice, stages));
  }
  ScheduleAttr schedule = op.getScheduleAttr();
  if (schedule.getKind() == ScheduleKind::Wgmma && target.hasWgmma)
    return checkWgmma(op, schedule);
  if (schedule.getKind() != kind)
    return op.emitOpError("has a schedule of the family '")
           << stringifyEnum(schedule.getKind()) << "', but " << target.name
           << " runs '" << stringifyEnum(kind) << "'";
  if (!isa<ConvOperator>(*op) && schedule.getSlice() > 256)
    return op.emitOpError("needs a 'slice' of at most 256, got ")
           << schedule.getSlice();
  return success();
}

struct SelectSchedule : gdn::impl::SelectScheduleBase<SelectSchedule> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(select()))
      signalPassFailure();
  }

  LogicalResult select() {
    Location loc = getOperation().getLoc();
    llvm::Expected<Target> parsed = Target::parse(target);
    if (!parsed)
      return emitError(loc, toString(parsed.takeError()));
    StringRef family = stringifyEnum(getKind(*parsed));
    bool wantsWgmma =
        parsed->hasWgmma && schedule == stringifyEnum(ScheduleKind::Wgmma);
    if (!schedule.empty() && schedule != family && !wantsWgmma)
      return emitError(loc) << parsed->name << " has no schedule '" << schedule
                            << "'; it has '" << family << "'"
                            << (parsed->hasWgmma ? " and 'wgmma'" : "");

    WalkResult result = getOperation().walk([&](Operator op) {
      return WalkResult(assignSchedule(op, *parsed, wantsWgmma));
    });
    return failure(result.wasInterrupted());
  }
};

} // namespace
