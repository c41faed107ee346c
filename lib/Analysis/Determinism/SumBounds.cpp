// Rule 4: no float sum takes its bounds from the batch.
//
// A "sum" is any value that a loop feeds back into itself through float
// arithmetic, in its iteration arguments or through memory.

#include "Overlap.h"
#include "Rules.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace gdn::determinism {

//===----------------------------------------------------------------------===//
// Data flow
//===----------------------------------------------------------------------===//

/// The values that `value` is computed from or chosen by, short of memory.
static SmallVector<Value> getInputs(Value value) {
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    auto loop = dyn_cast<scf::ForOp>(argument.getOwner()->getParentOp());
    if (!loop)
      return {};
    if (argument == loop.getInductionVar())
      return {loop.getLowerBound(), loop.getStep()};
    return {loop.getTiedLoopInit(argument)->get(),
            loop.getTiedLoopYieldedValue(argument)->get()};
  }
  unsigned number = cast<OpResult>(value).getResultNumber();
  if (auto loop = value.getDefiningOp<scf::ForOp>())
    return {loop.getRegionIterArg(number), loop.getLowerBound(),
            loop.getUpperBound(), loop.getStep()};
  if (auto branch = value.getDefiningOp<scf::IfOp>())
    return {branch.getCondition(), branch.thenYield().getOperand(number),
            branch.elseYield().getOperand(number)};
  return value.getDefiningOp()->getOperands();
}

/// `roots` and all that `step` leads to from them, nearest first.
static SetVector<Value>
closeOver(ArrayRef<Value> roots, function_ref<SmallVector<Value>(Value)> step) {
  SetVector<Value> reached(roots.begin(), roots.end());
  for (size_t next = 0; next < reached.size(); ++next)
    reached.insert_range(step(reached[next]));
  return reached;
}

//===----------------------------------------------------------------------===//
// Finding sums
//===----------------------------------------------------------------------===//

/// Whether `value` is a new float, rather than one moved or chosen.
static bool isRounded(Value value) {
  Operation *op = value.getDefiningOp();
  if (!op || !isa<FloatType>(getElementTypeOrSelf(value)))
    return false;
  if (auto reduce = dyn_cast<tile::ReduceOp>(op))
    return reduce.getKind() != tile::ReduceKind::Max;
  return !isa<arith::ExtFOp, arith::MaximumFOp, arith::MaxNumFOp,
              arith::MinimumFOp, arith::MinNumFOp, arith::SelectOp,
              math::AbsFOp, memref::LoadOp, scf::ForOp, scf::IfOp,
              tile::BroadcastOp, tile::LoadOp, tile::SliceOp, tile::SplatOp,
              tile::TransposeOp>(op);
}

static Value getLoadedMemory(Operation *op) {
  return isa_and_present<memref::LoadOp, tile::LoadOp>(op) ? op->getOperand(0)
                                                           : Value();
}

/// An op whose result comes back to it in a later iteration of `loop`.
static Operation *findSum(Launch launch, scf::ForOp loop) {
  // The stored tiles that each load may see, and the values that one iteration
  // may receive from another.
  DenseMap<Value, SmallVector<Value>> stored;
  SmallVector<Value> carried(loop.getRegionIterArgs());
  loop.walk([&](tile::StoreOp store) {
    for (Operation *load : store.getMemory().getUsers()) {
      if (!getLoadedMemory(load) || !loop->isAncestor(load))
        continue;
      stored[load->getResult(0)].push_back(store.getTile());
      if (mayOverlapAcrossIterations(launch, loop, store, load))
        carried.push_back(load->getResult(0));
    }
  });
  auto getInputsInLoop = [&](Value value) -> SmallVector<Value> {
    if (loop.isDefinedOutsideOfLoop(value))
      return {};
    SmallVector<Value> inputs = getInputs(value);
    llvm::append_range(inputs, stored.lookup(value));
    return inputs;
  };

  for (Value state : carried)
    for (Value value : closeOver(state, getInputsInLoop))
      if (isRounded(value) && closeOver(value, getInputsInLoop).contains(state))
        return value.getDefiningOp();
  return nullptr;
}

//===----------------------------------------------------------------------===//
// Finding the batch
//===----------------------------------------------------------------------===//

namespace {
/// Traces a value back to whatever may change with the rest of the batch.
class BatchTracer {
public:
  explicit BatchTracer(Launch launch) : launch(launch) {
    for (BlockArgument argument : launch.kernel.getArguments())
      if (launch.kernel.getArgAttr(argument.getArgNumber(),
                                   tile::kOwnLengthAttr))
        ownLengths.insert_range(
            std::array<Value, 2>{argument, launch.getOperand(argument)});
    SmallVector<Value> choices;
    launch.kernel.walk([&](Operation *op) {
      if (isa<tile::SpanOp, tile::FindPieceOp, tile::PoolSlotOp>(op))
        choices.push_back(op->getOperand(1));
    });
    for (Value value : closeOver(choices, getInputs))
      if (auto id = value.getDefiningOp<tile::ProgramIdOp>())
        choosesSpan[id.getAxis()] = true;
  }

  /// The nearest such value that `roots` come from, or null.
  Value findSource(ArrayRef<Value> roots) {
    for (Value value :
         closeOver(roots, [&](Value value) { return getOrigins(value); }))
      if (!describeSource(value).empty())
        return value;
    return {};
  }

  /// What kind of source `value` is, or nothing if it is none.
  StringRef describeSource(Value value) {
    if (isOwn(value))
      return "";
    if (auto argument = dyn_cast<BlockArgument>(value)) {
      Operation *owner = argument.getOwner()->getParentOp();
      bool isOpen =
          owner == launch.kernel ? !launch.op : isa<func::FuncOp>(owner);
      return isOpen ? "an argument that is not marked 'tile.own_length'" : "";
    }
    Operation *op = value.getDefiningOp();
    if (isa<memref::DimOp>(op))
      return "a dynamic size";
    if (isa<tile::SpanOp>(op))
      return "the start of a span";
    if (isa<tile::FindPieceOp>(op))
      return "the number of a span";
    if (isa<tile::PoolSlotOp>(op))
      return "a slot of a pool";
    if (getLoadedMemory(op))
      return "a value in memory";
    auto id = dyn_cast<tile::ProgramIdOp>(op);
    if (id && (!launch.op || choosesSpan[id.getAxis()]))
      return "a program's place in the batch";
    return "";
  }

private:
  /// Whether `value` is fixed by the program's document, whatever its inputs.
  bool isOwn(Value value) {
    if (auto span = value.getDefiningOp<tile::SpanOp>())
      return value == span.getLength();
    if (auto find = value.getDefiningOp<tile::FindPieceOp>())
      return value == find.getPiece();
    if (Value memory = getLoadedMemory(value.getDefiningOp()))
      return ownLengths.contains(memory);
    return ownLengths.contains(value);
  }

  SmallVector<Value> getOrigins(Value value) {
    if (isOwn(value) || !describeSource(value).empty())
      return {};
    if (isa<BlockArgument>(value) &&
        value.getParentBlock() == launch.kernel.getBody())
      return {launch.getOperand(value)};
    // A place along an axis means what the axis's extent means.
    auto id = value.getDefiningOp<tile::ProgramIdOp>();
    if (id && id.getAxis() < launch.op.getGrid().size())
      return {launch.op.getGrid()[id.getAxis()]};
    return getInputs(value);
  }

  Launch launch;
  /// The marked arguments, and the host's values for them.
  DenseSet<Value> ownLengths;
  std::array<bool, tile::kGridRank> choosesSpan = {};
};
} // namespace

/// The values that fix how often `loop` runs. In a loop from `start` to
/// `start + length`, `start` is only an address.
static SmallVector<Value> getTripInputs(scf::ForOp loop) {
  Value lower = loop.getLowerBound(), upper = loop.getUpperBound();
  if (auto sum = upper.getDefiningOp<arith::AddIOp>())
    if (llvm::is_contained(sum->getOperands(), lower))
      return {sum.getLhs() == lower ? sum.getRhs() : sum.getLhs(),
              loop.getStep()};
  return {lower, upper, loop.getStep()};
}

LogicalResult checkSumBounds(Launch launch) {
  BatchTracer tracer(launch);
  bool independent = true;
  launch.kernel.walk([&](scf::ForOp loop) {
    Value source = tracer.findSource(getTripInputs(loop));
    Operation *sum = source ? findSum(launch, loop) : nullptr;
    if (!sum)
      return;
    InFlightDiagnostic diag =
        emitViolation(loop, 4)
        << "a loop in @" << launch.kernel.getName()
        << " carries a float sum, but its bounds depend on "
        << tracer.describeSource(source)
        << "; bound it by constants, a span's length or an argument marked "
           "'tile.own_length'";
    diag.attachNote(sum->getLoc()) << "the sum";
    diag.attachNote(source.getLoc()) << "the bounds depend on this";
    independent = false;
  });
  return success(independent);
}

} // namespace gdn::determinism
