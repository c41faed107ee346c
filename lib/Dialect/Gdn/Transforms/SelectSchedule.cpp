// The table of schedules. Tuning happens offline, and edits this file.

#include "gdn/Dialect/Gdn/IR/Gdn.h"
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

Sizes choose(CausalConv1dOp op, const Target &target) {
  int64_t channels = getTileSize(getKind(target), op.getChannels());
  if (!target.isCuda())
    return {64, std::min<int64_t>(channels, 512), 1};
  // Four warps, with 16 bytes for each thread.
  int64_t bytes = op.getInput().getType().getElementTypeBitWidth() / 8;
  return {64, std::min(channels, 2048 / bytes), 1};
}

Sizes choose(ChunkGatedDeltaRuleOp op, const Target &target) {
  int64_t keys = getTileSize(getKind(target), op.getKeySize());
  int64_t values = getTileSize(getKind(target), op.getValueSize());
  // Work inside a chunk grows with its size, and a CPU gets nothing for it.
  if (!target.isCuda())
    return {16, values, 1};

  // The state passes through shared memory on its way in and out.
  int64_t bytes = op.getK().getType().getElementTypeBitWidth() / 8;
  int64_t slice = std::min<int64_t>(values, keys * bytes > 256 ? 64 : 128);
  // The scan holds two stages of q, k, v, A, P and three vectors, and O.
  auto fits = [&](int64_t chunk) {
    int64_t stage = chunk * ((2 * keys + slice + 2 * chunk) * bytes + 12);
    return 2 * stage + chunk * slice * bytes <= target.sharedBytes;
  };
  // An f32 product is three times the code, on operands of twice the registers.
  int64_t chunk = bytes == 4 ? 32 : 64;
  while (chunk > 16 && !fits(chunk))
    chunk /= 2;
  return {chunk, slice, 2};
}

LogicalResult verifyLimits(CausalConv1dOp, ScheduleAttr) { return success(); }

LogicalResult verifyLimits(ChunkGatedDeltaRuleOp op, ScheduleAttr schedule) {
  if (schedule.getSlice() > 256)
    return op.emitOpError("needs a 'slice' of at most 256, got ")
           << schedule.getSlice();
  return success();
}

template <typename Op>
LogicalResult assignSchedule(Op op, const Target &target) {
  ScheduleKind kind = getKind(target);
  if (!op.getScheduleAttr()) {
    auto [chunk, slice, stages] = choose(op, target);
    op.setScheduleAttr(
        ScheduleAttr::get(op.getContext(), kind, chunk, slice, stages));
  }
  ScheduleAttr schedule = op.getScheduleAttr();
  if (schedule.getKind() != kind)
    return op.emitOpError("has a schedule of the family '")
           << stringifyEnum(schedule.getKind()) << "', but " << target.name
           << " runs '" << stringifyEnum(kind) << "'";
  return verifyLimits(op, schedule);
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
    if (!schedule.empty() && schedule != family)
      return emitError(loc) << parsed->name << " has no schedule '" << schedule
                            << "'; it has '" << family << "'";

    WalkResult result = getOperation().walk([&](Operation *op) -> WalkResult {
      if (auto conv = dyn_cast<CausalConv1dOp>(op))
        return assignSchedule(conv, *parsed);
      if (auto rule = dyn_cast<ChunkGatedDeltaRuleOp>(op))
        return assignSchedule(rule, *parsed);
      return success();
    });
    return failure(result.wasInterrupted());
  }
};

} // namespace
