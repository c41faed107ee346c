// The upstream ops between the counted ones. They cost nothing, but carry sizes
// and loop bounds.

#include "Models.h"

#include "gdn/Dialect/Tile/IR/Views.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace gdn::flops {
namespace {

using MaybeInteger = std::optional<Formula>;

MaybeInteger compare(Atoms &atoms, arith::CmpIPredicate predicate,
                     const Formula &a, const Formula &b) {
  using enum arith::CmpIPredicate;
  switch (predicate) {
  case eq:
    return atoms.isLess(a, b + 1) * atoms.isLess(b, a + 1);
  case ne:
    return atoms.isLess(a, b) + atoms.isLess(b, a);
  case slt:
    return atoms.isLess(a, b);
  case sle:
    return atoms.isLess(a, b + 1);
  case sgt:
    return atoms.isLess(b, a);
  case sge:
    return atoms.isLess(b, a + 1);
  default:
    return std::nullopt;
  }
}

MaybeInteger computeTruth(Atoms &atoms, Operation *op, const Formula &a,
                          const Formula &b) {
  if (isa<arith::AndIOp>(op))
    return a * b;
  if (isa<arith::OrIOp>(op))
    return atoms.isPositive(a + b);
  if (isa<arith::XOrIOp>(op))
    return atoms.select(b, atoms.negate(a), a);
  return std::nullopt;
}

/// Formulas do not wrap around. Sizes are taken to fit 32 bits and more, but
/// constants can be checked.
bool mayWrap(const Formula &value, Type type) {
  if (type.isIndex() || type.isInteger(1))
    return false;
  unsigned bits = std::min(type.getIntOrFloatBitWidth(), 64U);
  std::optional<Count> constant = value.getConstant();
  return constant ? *constant < llvm::minIntN(bits) ||
                        *constant > llvm::maxIntN(bits)
                  : bits < 32;
}

/// Sizes are not negative, so their unsigned division is as signed.
MaybeInteger computeNumber(Atoms &atoms, Operation *op, const Formula &a,
                           const Formula &b) {
  using namespace arith;
  auto isNegative = [](const Formula &value) {
    return value.getConstant().value_or(Count(0)) < 0;
  };
  if (isa<DivUIOp, RemUIOp, CeilDivUIOp>(op) &&
      (isNegative(a) || isNegative(b)))
    return std::nullopt;
  return TypeSwitch<Operation *, MaybeInteger>(op)
      .Case([&](AddIOp) { return a + b; })
      .Case([&](SubIOp) { return a - b; })
      .Case([&](MulIOp) { return a * b; })
      .Case<DivSIOp, DivUIOp>([&](auto) { return atoms.div(a, b); })
      .Case<RemSIOp, RemUIOp>([&](auto) { return atoms.rem(a, b); })
      .Case<CeilDivSIOp, CeilDivUIOp>([&](auto) { return atoms.ceilDiv(a, b); })
      .Case([&](FloorDivSIOp) { return 0 - atoms.ceilDiv(0 - a, b); })
      .Case([&](MinSIOp) { return atoms.min(a, b); })
      .Case([&](MaxSIOp) { return atoms.max(a, b); })
      .Case([&](CmpIOp op) { return compare(atoms, op.getPredicate(), a, b); })
      .Case<ShLIOp, ShRSIOp>([&](auto) -> MaybeInteger {
        std::optional<Count> bits = b.getConstant();
        if (!bits || *bits < 0 || *bits > 62)
          return std::nullopt;
        int64_t power = int64_t(1) << int64_t(*bits);
        return isa<ShLIOp>(op) ? a * power : 0 - atoms.ceilDiv(0 - a, power);
      })
      .Default(std::nullopt);
}

MaybeInteger computeInteger(Operation *op, Counter &counter) {
  APInt constant;
  if (matchPattern(op, m_ConstantInt(&constant)))
    return constant.getBitWidth() == 1 ? int64_t(constant.isOne())
                                       : constant.trySExtValue();
  SmallVector<Formula> operands;
  for (Value operand : op->getOperands()) {
    if (!operand.getType().isIntOrIndex())
      return std::nullopt;
    operands.push_back(counter.getInteger(operand));
  }
  if (isa<arith::SelectOp>(op))
    return counter.atoms.select(operands[0], operands[1], operands[2]);

  bool takesTruth =
      !operands.empty() && op->getOperand(0).getType().isInteger(1);
  if (operands.size() == 2)
    return (takesTruth ? computeTruth : computeNumber)(
        counter.atoms, op, operands[0], operands[1]);
  bool keepsValue =
      takesTruth
          ? isa<arith::ExtUIOp>(op)
          : isa<arith::IndexCastOp, arith::ExtSIOp, arith::TruncIOp>(op) &&
                !op->getResult(0).getType().isInteger(1);
  return keepsValue ? MaybeInteger(operands[0]) : std::nullopt;
}

struct Glue {
  void followArithmetic(Operation *op) {
    if (op->getNumResults() == 1 && op->getResult(0).getType().isIntOrIndex()) {
      MaybeInteger integer = computeInteger(op, counter);
      if (integer && !mayWrap(*integer, op->getResult(0).getType()))
        counter.setInteger(op->getResult(0), *integer);
    } else if (op->getNumOperands() > 0) {
      // Only the condition of a select can be a scalar among tensors.
      Value model = op->getOperand(isa<arith::SelectOp>(op));
      for (Value result : op->getResults())
        counter.setSizes(result, getSizes(model));
    }
  }

  Sizes getSizes(Value value) { return counter.get(value).sizes; }

  Sizes getIntegers(ArrayRef<OpFoldResult> values) {
    Sizes integers;
    for (OpFoldResult value : values)
      integers.push_back(counter.getInteger(value));
    return integers;
  }

  /// For an op whose one result shows all or part of its first operand.
  void setView(Operation *op, const Sizes &sizes) {
    counter.setSizes(op->getResult(0), sizes);
    counter.setView(op->getResult(0), op->getOperand(0));
  }

  /// The same, if the elements and their order stay.
  void setReshaped(Operation *op, const Sizes &sizes) {
    setView(op, sizes);
    counter.setTable(op->getResult(0), counter.get(op->getOperand(0)).table);
  }

  void followSlice(OffsetSizeAndStrideOpInterface op,
                   const llvm::SmallBitVector &dropped) {
    Sizes all = getIntegers(op.getMixedSizes()), kept;
    for (auto [dim, size] : llvm::enumerate(all))
      if (!dropped[dim])
        kept.push_back(size);
    setView(op, kept);
  }

  void followCollapse(Operation *op, ArrayRef<ReassociationIndices> groups) {
    Sizes source = getSizes(op->getOperand(0)), sizes(groups.size(), 1);
    for (auto [size, group] : llvm::zip_equal(sizes, groups))
      for (int64_t dim : group)
        size *= source[dim];
    setReshaped(op, sizes);
  }

  void followElement(Operation *op, ValueRange indices) {
    Value source = op->getOperand(0), result = op->getResult(0);
    if (isa<memref::LoadOp>(op))
      counter.addAccess(Measure::Read, source, 1);
    if (!result.getType().isIntOrIndex() || !counter.get(source).table)
      return;
    Formula position;
    for (auto [dim, index] : llvm::enumerate(indices))
      position =
          position * counter.getSize(source, dim) + counter.getInteger(index);
    counter.setInteger(result, counter.getElement(source, position));
  }

  /// For an op that takes one operand for each dynamic size.
  void followNew(TypedValue<RankedTensorType> tensor, ValueRange dynamicSizes) {
    counter.setSizes(
        tensor, getIntegers(getMixedValues(tensor.getType().getShape(),
                                           dynamicSizes, tensor.getContext())));
  }

  void followConcat(tensor::ConcatOp op) {
    Sizes sizes = getSizes(op.getInputs().front());
    for (Value input : op.getInputs().drop_front())
      sizes[op.getDim()] += counter.getSize(input, op.getDim());
    counter.setSizes(op, sizes);
  }

  void followPad(tensor::PadOp op) {
    Sizes sizes = getSizes(op.getSource());
    for (auto [size, low, high] :
         llvm::zip_equal(sizes, op.getMixedLowPad(), op.getMixedHighPad()))
      size += counter.getInteger(low) + counter.getInteger(high);
    counter.setSizes(op, sizes);
  }

  /// Returns whether `op` is one of those that only move data.
  bool followData(Operation *op) {
    bool isKnown = true;
    TypeSwitch<Operation *>(op)
        .Case<tensor::DimOp, memref::DimOp>([&](auto op) {
          if (std::optional<int64_t> dim = op.getConstantIndex())
            counter.setInteger(op, counter.getSize(op.getSource(), *dim));
        })
        .Case<tensor::CastOp, memref::CastOp>(
            [&](auto op) { setReshaped(op, getSizes(op.getSource())); })
        .Case<tensor::ExpandShapeOp, memref::ExpandShapeOp>([&](auto op) {
          setReshaped(op, getIntegers(op.getMixedOutputShape()));
        })
        .Case<tensor::CollapseShapeOp, memref::CollapseShapeOp>(
            [&](auto op) { followCollapse(op, op.getReassociationIndices()); })
        .Case([&](tensor::ExtractSliceOp op) {
          followSlice(op, op.getDroppedDims());
        })
        .Case([&](memref::SubViewOp op) {
          followSlice(op, tile::getDroppedDims(op));
        })
        .Case([&](memref::TransposeOp op) {
          Sizes sizes = getSizes(op.getIn());
          setView(op, applyPermutationMap<Formula>(op.getPermutation(), sizes));
        })
        .Case<tensor::ExtractOp, memref::LoadOp>(
            [&](auto op) { followElement(op, op.getIndices()); })
        .Case<tensor::EmptyOp, tensor::SplatOp>([&](auto op) {
          followNew(cast<TypedValue<RankedTensorType>>(op->getResult(0)),
                    op.getDynamicSizes());
        })
        .Case<tensor::InsertOp, tensor::InsertSliceOp, tensor::ScatterOp>(
            [&](auto op) { counter.setSizes(op, getSizes(op.getDest())); })
        .Case([&](tensor::GatherOp op) {
          counter.setSizes(op, ArrayRef(getSizes(op.getIndices())).drop_back());
        })
        .Case([&](tensor::ConcatOp op) { followConcat(op); })
        .Case([&](tensor::PadOp op) {
          followPad(op);
          isKnown = llvm::all_of(op.getBody()->without_terminator(),
                                 llvm::IsaPred<arith::ConstantOp>);
        })
        .Default([&](Operation *op) {
          isKnown =
              isa<tensor::BitcastOp, tensor::FromElementsOp, tensor::ReshapeOp>(
                  op);
        });
    return isKnown;
  }

  Counter &counter;
};

} // namespace

bool followGlue(Operation *op, Counter &counter) {
  if (!isa_and_present<arith::ArithDialect, math::MathDialect>(
          op->getDialect()))
    return Glue{counter}.followData(op);
  Glue{counter}.followArithmetic(op);
  return true;
}

} // namespace gdn::flops
