#include "Walker.h"

#include "Models.h"

#include "gdn/Dialect/Tile/IR/RareBranches.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace gdn::flops {

/// Of blocks and calls together. It bounds the stack.
static constexpr unsigned kMaxNesting = 200;

/// Puts the parts of `tally` under the label of `op`, if it has one.
static Tally label(Operation *op, Tally tally) {
  if (auto part = op->getAttrOfType<StringAttr>(kPartAttr))
    for (auto &[key, amount] : tally.entries)
      if (key.measure <= Measure::Training)
        key.label = part.str() + (key.label.empty() ? "" : "/") + key.label;
  return tally;
}

llvm::Expected<Outcome> Walker::run(func::FuncOp entry,
                                    const Facts &arguments) {
  Outcome outcome = walkFunction(entry, arguments);
  if (!refusal.empty())
    return llvm::createStringError(refusal);
  return outcome;
}

Facts Walker::getFacts(ValueRange values) {
  Facts facts;
  for (Value value : values)
    facts.push_back(counter.get(value));
  return facts;
}

Tally Walker::sum(const Formula &count, Tally tally) {
  for (auto &[key, amount] : tally.entries)
    amount = atoms.sum(counter.depth, count, amount);
  return tally;
}

Outcome Walker::giveUp(std::string reason) {
  Formula unknown = atoms.unknown(std::move(reason));
  counter.addUnknownModel(unknown);
  counter.addUnknownExecution(unknown);
  return {std::exchange(counter.tally, {})};
}

Outcome Walker::walkFunction(FunctionOpInterface function, Facts arguments) {
  std::string name = "@" + function.getName().str();
  if (!function.getFunctionBody().hasOneBlock())
    return giveUp(name + (function.isExternal() ? " has no body"
                                                : " has several blocks"));
  if (auto *first = llvm::find(active, function); first != active.end()) {
    refusal = "a recursion cannot be counted: ";
    for (FunctionOpInterface caller : llvm::make_range(first, active.end()))
      refusal += "@" + caller.getName().str() + " calls ";
    refusal += name;
    return {};
  }

  for (auto [position, fact] : llvm::enumerate(arguments))
    fact.needsGradient &= !function.getArgAttr(position, kFrozenAttr);
  active.push_back(function);
  Outcome outcome = walkBlock(function.front(), arguments);
  active.pop_back();
  return {label(function, std::move(outcome.tally)),
          std::move(outcome.results)};
}

Outcome Walker::walkBlock(Block &block, const Facts &arguments) {
  llvm::SaveAndRestore deeper(nesting, nesting + 1);
  if (nesting > kMaxNesting)
    refusal = "calls and loops nest more than " + std::to_string(kMaxNesting) +
              " deep at " + describe(block.getParentOp());
  for (auto [argument, fact] : llvm::zip(block.getArguments(), arguments))
    counter.set(argument, fact);

  Outcome outcome;
  for (Operation &op : block) {
    if (!refusal.empty())
      break;
    if (isa<func::ReturnOp, scf::YieldOp>(op)) {
      outcome.results = getFacts(op.getOperands());
      break;
    }
    bool flows = counter.needsGradient(llvm::to_vector(op.getOperands()));
    for (Value result : op.getResults()) {
      bool isFloat = isa<FloatType>(getElementTypeOrSelf(result));
      counter.set(result, {.needsGradient = flows && isFloat});
    }
    Outcome step = walkOp(&op);
    outcome.tally.add(label(&op, std::move(step.tally)));
    for (auto [result, fact] : llvm::zip(op.getResults(), step.results))
      counter.set(result, fact);
    if (op.hasAttr(kFrozenAttr))
      for (Value result : op.getResults()) {
        Fact fact = counter.get(result);
        fact.needsGradient = false;
        counter.set(result, fact);
      }
  }
  return outcome;
}

/// An op without regions or callees sets the facts of its results itself.
Outcome Walker::walkOp(Operation *op) {
  if (auto call = dyn_cast<func::CallOp>(op))
    return walkCall(call);
  if (auto loop = dyn_cast<scf::ForOp>(op))
    return walkLoop(loop);
  if (auto branch = dyn_cast<scf::IfOp>(op))
    return walkBranch(branch);
  if (auto launch = dyn_cast<tile::LaunchOp>(op))
    return walkLaunch(launch);

  if (auto countable = dyn_cast<CountableOpInterface>(op))
    countable.count(counter);
  else if (!followGlue(op, counter))
    return giveUp(describe(op) + " cannot be counted");
  return {std::exchange(counter.tally, {})};
}

Outcome Walker::walkCall(func::CallOp call) {
  auto callee =
      symbols.lookupNearestSymbolFrom<func::FuncOp>(call, call.getCalleeAttr());
  Facts arguments = getFacts(call.getOperands());
  std::tuple key(callee.getOperation(), counter.depth, arguments);
  if (auto known = calls.find(key); known != calls.end())
    return known->second;

  size_t views = counter.getViews().size();
  Outcome outcome = walkFunction(callee, std::move(arguments));
  // Each call has buffers of its own.
  if (counter.getViews().size() == views)
    calls.emplace(std::move(key), outcome);
  return outcome;
}

/// Drops from `carried` what an iteration changes. Returns whether there was
/// any.
static bool forgetChanges(Facts &carried, const Facts &next) {
  bool forgot = false;
  auto forget = [&](auto &known, const auto &later) {
    std::remove_reference_t<decltype(known)> nothing;
    if (known != later && known != nothing) {
      known = nothing;
      forgot = true;
    }
  };
  for (auto [fact, later] : llvm::zip(carried, next)) {
    forget(fact.sizes, later.sizes);
    forget(fact.integer, later.integer);
    forget(fact.table, later.table);
    forget(fact.view, later.view);
  }
  return forgot;
}

/// A carried value may start to need a gradient only after some iterations, so
/// the first ones are counted one by one until the needs settle.
Outcome Walker::walkLoop(scf::ForOp loop) {
  auto read = [&](Value bound) {
    Formula value = counter.getInteger(bound);
    if (!loop.getUnsignedCmp())
      return value;
    return atoms.checkNonnegative(
        value, describe(loop) + " has an unsigned bound with its top bit set");
  };
  Formula first = read(loop.getLowerBound()), step = read(loop.getStep());
  Formula trips = atoms.ceilDiv(read(loop.getUpperBound()) - first, step);
  Outcome outcome{{}, getFacts(loop.getInitArgs())};
  Facts &carried = outcome.results;

  for (int64_t done = 0; !atoms.max(trips - done, 0).isZero();) {
    Facts arguments = carried;
    Formula position = atoms.getVariable(counter.depth) + done;
    arguments.insert(arguments.begin(), {.integer = first + position * step});
    ++counter.depth;
    Outcome body = walkBlock(*loop.getBody(), arguments);
    --counter.depth;
    if (forgetChanges(carried, body.results))
      continue;

    bool settled = true;
    for (auto [fact, later] : llvm::zip(carried, body.results))
      settled &= std::exchange(fact.needsGradient, later.needsGradient) ==
                 later.needsGradient;
    Formula left = trips - done;
    outcome.tally.add(sum(settled ? left : atoms.min(left, 1), body.tally));
    if (settled)
      break;
    if (done++ > std::ssize(carried))
      return giveUp("the need for gradients never settles in " +
                    describe(loop));
  }
  return outcome;
}

Outcome Walker::walkBranch(scf::IfOp branch) {
  Formula condition = branch->hasAttr(tile::kRareAttr)
                          ? Formula(0)
                          : counter.getInteger(branch.getCondition());
  auto walk = [&](Region &region) {
    return region.empty() ? Outcome() : walkBlock(region.front(), {});
  };
  if (condition.getConstant())
    return walk(condition.isZero() ? branch.getElseRegion()
                                   : branch.getThenRegion());

  Outcome a = walk(branch.getThenRegion()), b = walk(branch.getElseRegion());
  Outcome outcome{a.tally};
  outcome.tally.add(b.tally);
  for (auto &[key, amount] : outcome.tally.entries)
    amount = atoms.select(condition, a.tally.get(key), b.tally.get(key));

  for (auto [x, y] : llvm::zip(a.results, b.results)) {
    Fact &fact = outcome.results.emplace_back();
    for (auto [size, other] : llvm::zip(x.sizes, y.sizes))
      fact.sizes.push_back(atoms.select(condition, size, other));
    if (x.integer)
      fact.integer = atoms.select(condition, *x.integer, *y.integer);
    fact.needsGradient = x.needsGradient || y.needsGradient;
  }
  return outcome;
}

Outcome Walker::walkLaunch(tile::LaunchOp launch) {
  auto kernel = symbols.lookupNearestSymbolFrom<tile::KernelOp>(
      launch, launch.getKernelAttr());
  // Axis 0 is innermost, as the programs are numbered.
  counter.programIds.assign(tile::kGridRank, 0);
  for (size_t axis = launch.getGrid().size(); axis-- > 0;)
    counter.programIds[axis] = atoms.getVariable(counter.depth++);
  Tally tally = walkFunction(kernel, getFacts(launch.getArguments())).tally;
  for (Value extent : launch.getGrid()) {
    --counter.depth;
    tally = sum(counter.getInteger(extent), std::move(tally));
  }
  counter.programIds.clear();

  counter.addUnknownModel(
      atoms.unknown(describe(launch) + " has executed FLOPs only"));
  tally.add(std::exchange(counter.tally, {}));
  return {std::move(tally)};
}

} // namespace gdn::flops
