// Translates a kernel's index arithmetic into linear constraints.
//
// A value in a branch may be evaluated though the branch is not taken. So the
// facts that define a value must be satisfiable for any operands; only
// `assumeRunning` and a program's id may narrow the possibilities.

#include "IndexModel.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace gdn::determinism {

/// Narrower integers wrap round too soon to be taken as unbounded.
static bool isWide(Type type) { return type.isIndex() || type.isInteger(64); }

//===----------------------------------------------------------------------===//
// Terms
//===----------------------------------------------------------------------===//

Linear IndexModel::apply(StringRef function, std::vector<Linear> operands,
                         function_ref<void(const Linear &)> define) {
  auto [entry, isNew] =
      applications.try_emplace({function.str(), std::move(operands)});
  if (isNew) {
    entry->second = addVariable();
    if (define)
      define(entry->second);
  }
  return entry->second;
}

Linear IndexModel::identify(Value memory) {
  return memories.try_emplace(memory, memories.size()).first->second;
}

Linear IndexModel::minimum(const Linear &lhs, const Linear &rhs) {
  if (std::optional<int64_t> gap = (lhs - rhs).getConstant())
    return *gap < 0 ? lhs : rhs;
  return apply("min", {lhs, rhs}, [&](const Linear &least) {
    add(atMost(least, lhs) && atMost(least, rhs));
    addEither({atMost(lhs, least), atMost(rhs, least)});
  });
}

Linear IndexModel::maximum(const Linear &lhs, const Linear &rhs) {
  return 0 - minimum(0 - lhs, 0 - rhs);
}

Linear IndexModel::select(const Linear &condition, const Linear &ifTrue,
                          const Linear &ifFalse) {
  return apply("select", {condition, ifTrue, ifFalse}, [&](const Linear &is) {
    addEither({atMost(1, condition) && equal(is, ifTrue),
               atMost(condition, 0) && equal(is, ifFalse)});
  });
}

Linear IndexModel::isLess(const Linear &lhs, const Linear &rhs) {
  return apply("less", {lhs - rhs}, [&](const Linear &truth) {
    add(within(truth, 0, 2));
    addEither({atMost(1, truth) && less(lhs, rhs),
               atMost(truth, 0) && atMost(rhs, lhs)});
  });
}

Linear IndexModel::compare(arith::CmpIPredicate predicate, const Linear &lhs,
                           const Linear &rhs) {
  using enum arith::CmpIPredicate;
  switch (predicate) {
  case slt:
    return isLess(lhs, rhs);
  case sgt:
    return isLess(rhs, lhs);
  case ne:
    return isLess(lhs, rhs) + isLess(rhs, lhs);
  case ult: {
    // Without its sign, a negative number is above all others.
    Linear signsDiffer = compare(ne, isLess(lhs, 0), isLess(rhs, 0));
    return select(signsDiffer, isLess(rhs, lhs), isLess(lhs, rhs));
  }
  case ugt:
    return compare(ult, rhs, lhs);
  default:
    return 1 - compare(arith::invertPredicate(predicate), lhs, rhs);
  }
}

Linear IndexModel::multiply(const Linear &lhs, const Linear &rhs) {
  if (!lhs.isSmall() || !rhs.isSmall())
    return addVariable();
  if (lhs.getConstant() || rhs.getConstant()) {
    Linear exact = lhs.getConstant() ? rhs * lhs.constant : lhs * rhs.constant;
    return exact.isSmall() ? exact : addVariable();
  }
  return apply("product", {lhs, rhs}, [&](const Linear &value) {
    addEither({less(lhs, 0), less(rhs, 0), atMost(0, value)});
    // Different multiples of one unit are at least that unit apart.
    for (const Product &a : {Product{lhs, rhs, value}, {rhs, lhs, value}}) {
      for (const Product &b : products)
        if (a.unit == b.unit)
          addEither(
              {less(a.unit, 0),
               equal(a.count, b.count) && equal(a.value, b.value),
               less(a.count, b.count) && atMost(a.value + a.unit, b.value),
               less(b.count, a.count) && atMost(b.value + a.unit, a.value)});
      products.push_back(a);
    }
  });
}

Linear IndexModel::floorDivide(const Linear &lhs, const Linear &rhs) {
  return apply("quotient", {lhs, rhs}, [&](const Linear &quotient) {
    addEither({atMost(rhs, 0), within(lhs - multiply(quotient, rhs), 0, rhs)});
  });
}

Linear IndexModel::floorModulo(const Linear &lhs, const Linear &rhs) {
  return lhs - multiply(floorDivide(lhs, rhs), rhs);
}

Linear IndexModel::unlessNegative(StringRef function, const Linear &lhs,
                                  const Linear &rhs, const Linear &value) {
  if (!allows(less(lhs, 0)) && !allows(less(rhs, 0)))
    return value;
  return apply(function, {lhs, rhs}, [&](const Linear &result) {
    addEither({less(lhs, 0), less(rhs, 0), equal(result, value)});
  });
}

Linear IndexModel::getProgramId(unsigned axis, Side side) {
  if (launch.op && (axis >= launch.op.getGrid().size() ||
                    isOneInteger(launch.op.getGrid()[axis])))
    return 0;
  bool other = side == Side::Second && scope == launch.kernel;
  return apply("id", {axis, other}, [&](const Linear &id) {
    add(atMost(0, id));
    if (launch.op)
      add(less(id, evaluate(launch.op.getGrid()[axis])));
  });
}

Linear IndexModel::getSize(Value memory, int64_t dim) {
  auto type = cast<MemRefType>(memory.getType());
  if (!type.isDynamicDim(dim))
    return type.getDimSize(dim);
  if (auto workspace = memory.getDefiningOp<tile::WorkspaceOp>())
    return evaluate(workspace.getSizes()[type.getDynamicDimIndex(dim)]);
  return apply("size", {identify(memory), dim},
               [&](const Linear &size) { add(atMost(0, size)); });
}

IndexModel::Span IndexModel::getSpan(tile::SpanOp op, Side side) {
  Span a{identify(op.getEdges()), evaluate(op.getIndex(), side)};
  a.start = apply("start", {a.edges, a.index});
  a.length = apply("length", {a.edges, a.index}, [&](const Linear &length) {
    a.length = length;
    add(atMost(0, a.start) && atMost(0, a.length));
    // The premise: edges never decrease.
    for (const Span &b : spans)
      if (a.edges == b.edges)
        addEither(
            {equal(a.index, b.index) && equal(a.start, b.start) &&
                 equal(a.length, b.length),
             less(a.index, b.index) && atMost(a.start + a.length, b.start),
             less(b.index, a.index) && atMost(b.start + b.length, a.start)});
    spans.push_back(a);
  });
  return a;
}

IndexModel::Piece IndexModel::getPiece(tile::FindPieceOp op, Side side) {
  Piece a{.edges = identify(op.getEdges()),
          .slot = evaluate(op.getSlot(), side),
          .size = op.getSize()};
  std::vector<Linear> operands{a.edges, a.slot, int64_t(a.size)};
  a.span = apply("span", operands);
  a.piece = apply("piece", operands, [&](const Linear &piece) {
    a.piece = piece;
    addEither({less(a.slot, 0), atMost(0, a.span) && atMost(0, a.piece)});
    // Slots count the pieces of one span after those of another.
    for (const Piece &b : pieces)
      if (a.edges == b.edges && a.size == b.size)
        addEither(
            {equal(a.span, b.span) && equal(a.piece - b.piece, a.slot - b.slot),
             less(a.span, b.span) && less(a.slot, b.slot),
             less(b.span, a.span) && less(b.slot, a.slot)});
    pieces.push_back(a);
  });
  return a;
}

Linear IndexModel::getPoolSlot(tile::PoolSlotOp op, Side side) {
  PoolSlot a{identify(op.getSlots()), evaluate(op.getIndex(), side)};
  return apply("slot", {a.slots, a.index}, [&](const Linear &slot) {
    a.slot = slot;
    // The premise: only negative slots repeat.
    for (const PoolSlot &b : poolSlots)
      if (a.slots == b.slots)
        addEither({equal(a.index, b.index), less(a.slot, 0),
                   less(a.slot, b.slot), less(b.slot, a.slot)});
    poolSlots.push_back(a);
  });
}

//===----------------------------------------------------------------------===//
// Values
//===----------------------------------------------------------------------===//

Linear IndexModel::evaluate(OpFoldResult operand, Side side) {
  if (std::optional<int64_t> constant = getConstantIntValue(operand)) {
    auto value = dyn_cast<Value>(operand);
    if (value && value.getType().isInteger(1))
      return *constant != 0;
    return Linear(*constant).isSmall() ? *constant : apply("big", {*constant});
  }
  auto value = cast<Value>(operand);
  if (!scope || !scope->isAncestor(value.getParentBlock()->getParentOp()))
    side = Side::First;
  DenseMap<Value, Linear> &known = values[side == Side::Second];
  if (auto found = known.find(value); found != known.end())
    return found->second;

  Linear result = isa<OpResult>(value)
                      ? evaluateResult(cast<OpResult>(value), side)
                      : evaluateArgument(cast<BlockArgument>(value), side);
  if (!result.isSmall())
    result = addVariable();
  if (value.getType().isInteger(1))
    add(within(result, 0, 2));
  return known[value] = result;
}

Linear IndexModel::evaluateArgument(BlockArgument argument, Side side) {
  Operation *owner = argument.getOwner()->getParentOp();
  if (owner == launch.kernel)
    return launch.op ? evaluate(launch.getOperand(argument))
                     : apply("argument", {argument.getArgNumber()});
  auto loop = dyn_cast<scf::ForOp>(owner);
  if (!loop || argument != loop.getInductionVar() ||
      !isWide(argument.getType()))
    return addVariable();
  return evaluate(loop.getLowerBound(), side) +
         multiply(addVariable(), evaluate(loop.getStep(), side));
}

/// The constant c, if the host passes `value` as an own length of the form
/// max(x, c). Such a length is a free choice, and its derivation would only
/// slow each proof down.
static std::optional<int64_t> getFloorOfChoice(Launch launch, Value value) {
  auto choice = value.getDefiningOp<arith::MaxSIOp>();
  if (!choice || !launch.op)
    return std::nullopt;
  for (auto [position, operand] : llvm::enumerate(launch.op.getArguments()))
    if (operand == value &&
        launch.kernel.getArgAttr(position, tile::kOwnLengthAttr))
      return getConstantIntValue(choice.getRhs());
  return std::nullopt;
}

Linear IndexModel::evaluateResult(OpResult result, Side side) {
  if (std::optional<int64_t> floor = getFloorOfChoice(launch, result)) {
    Linear length = addVariable();
    add(atMost(*floor, length));
    return length;
  }
  auto valueOf = [&](Value value) { return evaluate(value, side); };
  auto isConstant = [](Value memory) { return !tile::isWritten(memory); };
  unsigned number = result.getResultNumber();
  return TypeSwitch<Operation *, Linear>(result.getOwner())
      .Case([&](tile::ProgramIdOp op) {
        return getProgramId(op.getAxis(), side);
      })
      .Case([&](tile::SpanOp op) {
        if (!isConstant(op.getEdges()))
          return addVariable();
        Span span = getSpan(op, side);
        return result == op.getStart() ? span.start : span.length;
      })
      .Case([&](tile::FindPieceOp op) {
        if (!isConstant(op.getEdges()))
          return addVariable();
        Piece piece = getPiece(op, side);
        return result == op.getSpan() ? piece.span : piece.piece;
      })
      .Case([&](tile::PoolSlotOp op) {
        return isConstant(op.getSlots()) ? getPoolSlot(op, side)
                                         : addVariable();
      })
      .Case([&](memref::DimOp op) {
        auto type = dyn_cast<MemRefType>(op.getSource().getType());
        std::optional<int64_t> dim = op.getConstantIndex();
        if (!type || !dim || *dim < 0 || *dim >= type.getRank())
          return addVariable();
        return getSize(op.getSource(), *dim);
      })
      .Case([&](memref::LoadOp op) {
        if (!isConstant(op.getMemRef()))
          return addVariable();
        std::vector<Linear> operands{identify(op.getMemRef())};
        llvm::append_range(operands, llvm::map_range(op.getIndices(), valueOf));
        // Two loads from one place give one value.
        return apply("load", operands, [&](const Linear &value) {
          for (const auto &[term, other] : applications) {
            if (term.first != "load" || term.second[0] != operands[0])
              continue;
            Alternatives cases{equal(value, other)};
            for (auto [a, b] : llvm::zip_equal(term.second, operands))
              cases.insert(cases.end(), {less(a, b), less(b, a)});
            addEither(cases);
          }
        });
      })
      .Case([&](scf::IfOp op) {
        Linear condition = valueOf(op.getCondition());
        Linear ifTrue = valueOf(op.thenYield().getOperand(number));
        return select(condition, ifTrue,
                      valueOf(op.elseYield().getOperand(number)));
      })
      .Case([&](arith::SelectOp op) {
        Linear condition = valueOf(op.getCondition());
        Linear ifTrue = valueOf(op.getTrueValue());
        return select(condition, ifTrue, valueOf(op.getFalseValue()));
      })
      .Default([&](Operation *op) {
        auto isInteger = [](Type type) { return type.isIntOrIndex(); };
        if (!isa<arith::ArithDialect>(op->getDialect()) ||
            op->getNumResults() != 1 ||
            !llvm::all_of(op->getOperandTypes(), isInteger))
          return addVariable();
        std::vector<Linear> operands;
        llvm::append_range(operands,
                           llvm::map_range(op->getOperands(), valueOf));
        Type from = op->getNumOperands() ? op->getOperand(0).getType() : Type();
        if (operands.size() == 2 && isWide(from))
          return evaluateBinary(op, operands[0], operands[1]);
        if (operands.size() == 2 && from.isInteger(1))
          return evaluateLogic(op, operands[0], operands[1]);
        if (isa<arith::IndexCastOp, arith::IndexCastUIOp>(op) && isWide(from) &&
            isWide(result.getType()))
          return operands[0];
        operands.push_back(identify(result));
        return apply("unknown", operands);
      });
}

Linear IndexModel::evaluateBinary(Operation *op, const Linear &lhs,
                                  const Linear &rhs) {
  StringRef name = op->getName().getStringRef();
  auto unknown = [&] { return apply(name, {lhs, rhs}); };
  auto ifNatural = [&](const Linear &value) {
    return unlessNegative(name, lhs, rhs, value);
  };
  std::optional<int64_t> constant = rhs.getConstant();
  bool isShift = constant && *constant >= 0 && *constant < 31;
  int64_t power = isShift ? int64_t(1) << *constant : 0;

  using namespace arith;
  return TypeSwitch<Operation *, Linear>(op)
      .Case([&](AddIOp) { return lhs + rhs; })
      .Case([&](SubIOp) { return lhs - rhs; })
      .Case([&](MulIOp) { return multiply(lhs, rhs); })
      .Case([&](MinSIOp) { return minimum(lhs, rhs); })
      .Case([&](MaxSIOp) { return maximum(lhs, rhs); })
      .Case([&](MinUIOp) { return ifNatural(minimum(lhs, rhs)); })
      .Case([&](MaxUIOp) { return ifNatural(maximum(lhs, rhs)); })
      .Case([&](CmpIOp op) { return compare(op.getPredicate(), lhs, rhs); })
      .Case([&](FloorDivSIOp) { return floorDivide(lhs, rhs); })
      .Case([&](CeilDivSIOp) { return 0 - floorDivide(0 - lhs, rhs); })
      .Case(
          [&](CeilDivUIOp) { return ifNatural(0 - floorDivide(0 - lhs, rhs)); })
      .Case<DivSIOp, DivUIOp>(
          [&](auto) { return ifNatural(floorDivide(lhs, rhs)); })
      .Case<RemSIOp, RemUIOp>(
          [&](auto) { return ifNatural(floorModulo(lhs, rhs)); })
      .Case([&](ShLIOp) { return isShift ? lhs * power : unknown(); })
      .Case([&](ShRSIOp) {
        return isShift ? floorDivide(lhs, power) : unknown();
      })
      .Case([&](ShRUIOp) {
        return isShift ? ifNatural(floorDivide(lhs, power)) : unknown();
      })
      .Case([&](AndIOp) {
        bool isMask = constant && *constant > 0 && llvm::isMask_64(*constant);
        return isMask ? floorModulo(lhs, *constant + 1) : unknown();
      })
      .Default([&](Operation *) { return unknown(); });
}

Linear IndexModel::evaluateLogic(Operation *op, const Linear &lhs,
                                 const Linear &rhs) {
  if (isa<arith::AndIOp>(op))
    return minimum(lhs, rhs);
  if (isa<arith::OrIOp>(op))
    return maximum(lhs, rhs);
  if (isa<arith::XOrIOp>(op))
    return rhs == 1 ? 1 - lhs : select(rhs, 1 - lhs, lhs);
  return addVariable();
}

void IndexModel::assumeRunning(Operation *op, Side side) {
  for (; op->getParentOp() != launch.kernel; op = op->getParentOp()) {
    if (auto branch = dyn_cast<scf::IfOp>(op->getParentOp())) {
      Linear condition = evaluate(branch.getCondition(), side);
      bool taken = op->getBlock() == branch.thenBlock();
      add(taken ? atMost(1, condition) : atMost(condition, 0));
      continue;
    }
    auto loop = cast<scf::ForOp>(op->getParentOp());
    if (loop.getUnsignedCmp() || !isWide(loop.getInductionVar().getType()))
      continue;
    Linear lower = evaluate(loop.getLowerBound(), side);
    Linear upper = evaluate(loop.getUpperBound(), side);
    add(within(evaluate(loop.getInductionVar(), side), lower, upper));
  }
}

} // namespace gdn::determinism
