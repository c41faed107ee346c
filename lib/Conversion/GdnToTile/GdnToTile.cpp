// Converts a function on tensors into a host function and its kernels.

#include "Algorithms.h"
#include "Batch/Segments.h"

#include "gdn/Conversion/GdnToTile/Passes.h"

#include "llvm/ADT/TypeSwitch.h"

#include <deque>

namespace gdn {
#define GEN_PASS_DEF_CONVERTGDNTOTILE
#include "gdn/Conversion/GdnToTile/Passes.h.inc"
} // namespace gdn

using namespace mlir;
using namespace gdn;
using namespace gdn::build;

namespace {

class FunctionConverter {
public:
  explicit FunctionConverter(func::FuncOp source)
      : host(source), builder(host.getBuilder()), mapping(host.getMapping()),
        ordersSpans(llvm::any_of(source.getOps<Operator>(),
                                 Segments::needsOrderedSpans)) {}

  LogicalResult convert(Operation &op) {
    builder.setLoc(op.getLoc());
    return TypeSwitch<Operation *, LogicalResult>(&op)
        .Case<
#define GET_OP_LIST
#include "gdn/Dialect/Gdn/IR/GdnOps.cpp.inc"
            >([&](auto op) { return convertOperator(op); })
        .Case<tensor::CastOp, tensor::CollapseShapeOp, tensor::DimOp,
              tensor::ExpandShapeOp, tensor::ExtractSliceOp>([&](auto op) {
          FailureOr<Value> result = convertView(op);
          if (succeeded(result))
            mapping.map(op.getResult(), *result);
          return LogicalResult(result);
        })
        .Case([&](func::ReturnOp op) { return convertReturn(op); })
        .Default([&](Operation *op) { return convertScalarOp(op); });
  }

private:
  LogicalResult convertOperator(RoundLimbsOp op) {
    lower(host, op);
    return success();
  }

  template <typename Op>
  LogicalResult convertOperator(Op op) {
    if (!op.getScheduleAttr())
      return op.emitOpError("has no schedule; run gdn-select-schedule first");
    Value tokens = op->getOperand(0);
    auto found = llvm::find_if(sequences, [&](const Sequences &known) {
      return known.describes(tokens, op.getCuSeqlens());
    });
    lower(host,
          found != sequences.end()
              ? *found
              : sequences.emplace_back(host, tokens, op.getCuSeqlens(),
                                       ordersSpans),
          op);
    return success();
  }

  TypedValue<MemRefType> getMemory(Value tensor) {
    return cast<TypedValue<MemRefType>>(mapping.lookup(tensor));
  }

  SmallVector<OpFoldResult> lookUp(SmallVector<OpFoldResult> values) {
    for (OpFoldResult &value : values)
      if (auto dynamic = dyn_cast<Value>(value))
        value = mapping.lookup(dynamic);
    return values;
  }

  FailureOr<Value> convertView(tensor::DimOp op) {
    std::optional<int64_t> dim = op.getConstantIndex();
    int64_t rank = getMemory(op.getSource()).getType().getRank();
    if (!dim || *dim < 0 || *dim >= rank)
      return op.emitOpError("needs a constant index below the rank, ") << rank;
    return host.getSize(op.getSource(), *dim).getValue();
  }

  FailureOr<Value> convertView(tensor::CastOp op) {
    auto type = dyn_cast<RankedTensorType>(op.getType());
    if (!type)
      return op.emitOpError("must give a ranked tensor");
    for (auto [dim, size] : enumerate(type.getShape()))
      if (ShapedType::isStatic(size))
        host.require(
            tile::Relation::Equal, host.getSize(op.getSource(), dim), size,
            host.getName(op.getSource()) +
                " does not fit tensor.cast in dimension " + Twine(dim));
    TypedValue<MemRefType> source = getMemory(op.getSource());
    MemRefType result =
        MemRefType::Builder(source.getType()).setShape(type.getShape());
    return memref::CastOp::create(builder, result, source).getResult();
  }

  FailureOr<Value> convertView(tensor::ExtractSliceOp op) {
    auto slice = memref::SubViewOp::create(
        builder, getMemory(op.getSource()), lookUp(op.getMixedOffsets()),
        lookUp(op.getMixedSizes()), lookUp(op.getMixedStrides()));
    llvm::SmallBitVector dropped = op.getDroppedDims();
    if (dropped.none())
      return slice.getResult();

    // A subview could drop them itself, but with dynamic strides its type would
    // not say which of its dimensions of size 1 are gone.
    SmallVector<ReassociationIndices> groups(op.getType().getRank());
    size_t kept = 0;
    for (int64_t dim = 0; dim < int64_t(dropped.size()) && !groups.empty();
         ++dim) {
      groups[std::min(kept, groups.size() - 1)].push_back(dim);
      kept += !dropped[dim];
    }
    return collapse(slice.getResult(), groups);
  }

  FailureOr<Value> convertView(tensor::ExpandShapeOp op) {
    return memref::ExpandShapeOp::create(
               builder, op.getType().getShape(), getMemory(op.getSrc()),
               op.getReassociationIndices(), lookUp(op.getMixedOutputShape()))
        .getResult();
  }

  FailureOr<Value> convertView(tensor::CollapseShapeOp op) {
    return collapse(getMemory(op.getSrc()), op.getReassociationIndices());
  }

  Value collapse(TypedValue<MemRefType> source,
                 ArrayRef<ReassociationIndices> groups) {
    // With dynamic strides it is the call that shows whether this is a view.
    if (!source.getType().getLayout().isIdentity()) {
      auto [strides, offset] = source.getType().getStridesAndOffset();
      for (const ReassociationIndices &group : groups)
        for (int64_t dim : llvm::drop_end(group))
          strides[dim] = ShapedType::kDynamic;
      MemRefType loose = MemRefType::Builder(source.getType())
                             .setLayout(StridedLayoutAttr::get(
                                 builder.getContext(), offset, strides));
      source = cast<TypedValue<MemRefType>>(
          memref::CastOp::create(builder, loose, source).getResult());
    }
    return memref::CollapseShapeOp::create(builder, source, groups).getResult();
  }

  LogicalResult convertReturn(func::ReturnOp op) {
    Operation *converted = builder.clone(*op, mapping);
    func::FuncOp function = host.getFunction();
    function.setFunctionType(builder.getFunctionType(
        function.getBody().getArgumentTypes(), converted->getOperandTypes()));
    return success();
  }

  LogicalResult convertScalarOp(Operation *op) {
    if (!isa_and_present<arith::ArithDialect>(op->getDialect()) ||
        llvm::any_of(op->getResultTypes(), llvm::IsaPred<ShapedType>))
      return op->emitOpError(
          "cannot be compiled; a program holds gdn ops, scalar arith ops, and "
          "tensor.extract_slice, expand_shape, collapse_shape, cast and dim");
    builder.clone(*op, mapping);
    return success();
  }

  Host host;
  build::Builder &builder;
  IRMapping &mapping;
  bool ordersSpans;
  /// Ops on the same tokens share one check of the boundaries.
  std::deque<Sequences> sequences;
};

struct ConvertGdnToTile : gdn::impl::ConvertGdnToTileBase<ConvertGdnToTile> {
  void runOnOperation() override {
    for (auto inner : getOperation().getOps<ModuleOp>()) {
      inner.emitOpError("cannot be compiled inside another module");
      return signalPassFailure();
    }
    for (auto function : llvm::to_vector(getOperation().getOps<func::FuncOp>()))
      if (llvm::any_of(function.getArgumentTypes(),
                       llvm::IsaPred<TensorType>) &&
          failed(convert(function)))
        return signalPassFailure();
  }

  static LogicalResult convert(func::FuncOp function) {
    if (!function.getBody().hasOneBlock())
      return function.emitOpError("needs a body of one block");
    for (auto [position, type] : enumerate(function.getArgumentTypes())) {
      auto pool = dyn_cast<MemRefType>(type);
      if (pool && (!pool.getLayout().isIdentity() || pool.getMemorySpace()))
        return function.emitOpError("takes a memref with any strides, so '")
               << tile::getArgumentName(function, position)
               << "' needs no layout or memory space, got " << type;
      if (pool && pool.getElementType().isUnsignedInteger(8)) {
        if (!function.getArgAttr(position, tile::kStridedAttr))
          continue;
        return function.emitOpError("needs the slots of '")
               << tile::getArgumentName(function, position)
               << "' to be dense, and to start at multiples of "
               << tile::kMaxAlignment << " bytes";
      }
      if (!type.isF32() && !(isa<RankedTensorType, MemRefType>(type) &&
                             tile::isStorable(getElementTypeOrSelf(type))))
        return function.emitOpError("takes f32 and ranked tensors of f32, "
                                    "bf16, f16, i32 or i64, but '")
               << tile::getArgumentName(function, position) << "' is " << type;
    }
    FunctionConverter converter(function);
    for (Operation &op : function.front())
      if (failed(converter.convert(op)))
        return failure();
    function.erase();
    return success();
  }
};

} // namespace
