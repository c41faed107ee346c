// Control flow, scalars and fused expressions.

#include "KernelLowering.h"

#include "Elementwise.h"
#include "Fusion.h"

#include "gdn/Conversion/TileToVector/Passes.h"

#include "mlir/Dialect/LLVMIR/LLVMTypes.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

using namespace mlir;
using namespace gdn;
using namespace gdn::cpu;

func::FuncOp KernelLowering::run(StringRef symbol) {
  auto bytes = kernel->getAttrOfType<IntegerAttr>(kScratchBytesAttr);
  Type arguments[] = {emit.getType<LLVM::LLVMPointerType>(),
                      emit.getIndexType(),
                      MemRefType::get(bytes.getInt(), emit.getI8Type())};
  auto function =
      func::FuncOp::create(emit, symbol, emit.getFunctionType(arguments, {}));
  function->setAttr(kScratchBytesAttr, bytes);
  function.setArgAttr(2, "llvm.noalias", emit.getUnitAttr());
  function.setArgAttr(2, "llvm.align", emit.getI64IntegerAttr(kCacheLine));

  emit.setInsertionPointToStart(function.addEntryBlock());
  unpackArguments(function.getArgument(0), function.getArgument(1));
  scratch = function.getArgument(2);
  kernel.walk([&](Operation *op) {
    auto offsets = op->getAttrOfType<DenseI64ArrayAttr>(kScratchAttr);
    if (!offsets)
      return;
    for (auto [tile, offset] :
         llvm::zip(op->getResults(), offsets.asArrayRef()))
      if (offset != kNotStored)
        buffers[tile] =
            memref::ViewOp::create(emit, getBufferType(tile.getType()), scratch,
                                   emit.index(offset), ValueRange());
  });
  lowerBlock(kernel.getBodyRegion().front());
  func::ReturnOp::create(emit);
  return function;
}

Values KernelLowering::lookUp(ValueRange kernelScalars) const {
  return llvm::map_to_vector(
      kernelScalars, [&](Value scalar) { return scalars.lookup(scalar); });
}

void KernelLowering::lowerBlock(Block &block) {
  for (Operation &op : block) {
    emit.setLoc(op.getLoc());
    lowerOp(&op);
  }
}

void KernelLowering::lowerOp(Operation *op) {
  llvm::TypeSwitch<Operation *>(op)
      .Case<scf::ForOp, scf::IfOp, memref::LoadOp, memref::DimOp, tile::LoadOp,
            tile::StoreOp, tile::AtomicAddOp, tile::DotOp, tile::ReduceOp,
            tile::CumsumOp, tile::DecayedDotOp, tile::DecayedDotBackwardOp,
            tile::SliceOp, tile::TriInverseOp, tile::TransposeOp>(
          [&](auto known) { lower(known); })
      .Case([&](tile::ProgramIdOp id) {
        scalars.map(id.getResult(), programIds[id.getAxis()]);
      })
      .Case([](scf::YieldOp) {})
      .Default([&](Operation *) { lowerExpression(op); });
}

//===----------------------------------------------------------------------===//
// Control flow
//===----------------------------------------------------------------------===//

bool KernelLowering::shareBuffer(Value a, Value b) const {
  auto getOffset = [&](Value tile) {
    auto view = buffers.at(tile).getDefiningOp<memref::ViewOp>();
    return getConstantIntValue(view.getByteShift());
  };
  return buffers.contains(a) && buffers.contains(b) &&
         getOffset(a) == getOffset(b);
}

void KernelLowering::lower(scf::ForOp loop) {
  Values initial;
  for (auto [first, argument, result] : llvm::zip(
           loop.getInitArgs(), loop.getRegionIterArgs(), loop.getResults())) {
    if (!isTile(first)) {
      initial.push_back(scalars.lookup(first));
      continue;
    }
    Value buffer = buffers.at(result);
    buffers[argument] = buffer;
    if (shareBuffer(first, result))
      continue;
    emit.forEachVector(getShape(first), lanes, [&](Position at) {
      emit.store(read(first, at, lanes), buffer, at);
    });
  }

  auto scalarsOf = [](ValueRange values) {
    return llvm::filter_to_vector(values, std::not_fn(isTile));
  };
  auto lowered = scf::ForOp::create(
      emit, scalars.lookup(loop.getLowerBound()),
      scalars.lookup(loop.getUpperBound()), scalars.lookup(loop.getStep()),
      initial, [&](OpBuilder &, Location, Value counter, ValueRange carried) {
        scalars.map(loop.getInductionVar(), counter);
        scalars.map(scalarsOf(loop.getRegionIterArgs()), carried);
        planPrefetches(loop);
        if (int64_t width = getStreamWidth(loop)) {
          lowerStream(loop, width);
        } else {
          lowerBlock(*loop.getBody());
          copyYieldedTiles(*loop.getBody());
        }
        scf::YieldOp::create(emit, lookUp(scalarsOf(loop.getYieldedValues())));
      });
  lowered.setUnsignedCmp(loop.getUnsignedCmp());
  scalars.map(scalarsOf(loop.getResults()), lowered.getResults());
}

/// A loop may pass its arguments on in another order. Only tiles of one type
/// can trade places, so at each position all of them are read before any is
/// written.
void KernelLowering::copyYieldedTiles(Block &block) {
  llvm::MapVector<Type, std::pair<Values, Values>> copies;
  for (auto [from, to] : llvm::zip(block.getTerminator()->getOperands(),
                                   block.getParentOp()->getResults())) {
    if (!isTile(from) || shareBuffer(from, to))
      continue;
    copies[from.getType()].first.push_back(from);
    copies[from.getType()].second.push_back(to);
  }
  for (const auto &[sources, targets] : make_second_range(copies))
    emit.forEachVector(getShape(sources[0]), lanes, [&](Position at) {
      Values vectors;
      for (Value source : sources)
        vectors.push_back(read(source, at, lanes));
      for (auto [vector, target] : llvm::zip(vectors, targets))
        emit.store(vector, buffers.at(target), at);
    });
}

void KernelLowering::lower(scf::IfOp branch) {
  auto lowerSide = [&](Region &side) {
    for (Block &block : side) {
      lowerBlock(block);
      copyYieldedTiles(block);
    }
  };
  emit.branch(
      scalars.lookup(branch.getCondition()),
      [&] { lowerSide(branch.getThenRegion()); },
      [&] { lowerSide(branch.getElseRegion()); });
}

//===----------------------------------------------------------------------===//
// Expressions
//===----------------------------------------------------------------------===//

void KernelLowering::lowerExpression(Operation *op) {
  Value result = op->getResult(0);
  if (!isTile(result)) {
    scalars.map(result, emitElementwise(emit, op, lookUp(op->getOperands())));
    return;
  }
  // A load with no buffer has already filled that of its extension.
  bool loaded = isa<arith::ExtFOp>(op) &&
                op->getOperand(0).getDefiningOp<tile::LoadOp>() &&
                !buffers.contains(op->getOperand(0));
  if (loaded || !buffers.contains(result))
    return;
  int64_t step = getStep(result);
  auto put = [&](Position at) {
    emitPrefetches(op, result, at, {1, step});
    Computed computed;
    emit.store(compute(op, at, step, computed), buffers.at(result), at);
  };
  Value live = emitLiveRows(emit, scalars, result);
  if (!live)
    return emit.forEachVector(getShape(result), step, put);
  emit.loop(0, live, 1, [&](Value row) {
    emit.loop(0, getShape(result).back(), step,
              [&](Value column) { put({row, column}); });
  });
}

/// A chain such as exp is too long for the processor to overlap one iteration
/// with the next, so an iteration takes several registers side by side.
int64_t KernelLowering::getStep(Value tile) const {
  constexpr int64_t kRegisters = 4;
  return std::gcd(getShape(tile).back(), kRegisters * lanes);
}

Value KernelLowering::read(Value tile, Position at, int64_t count) {
  Computed computed;
  return read(tile, at, count, computed);
}

Value KernelLowering::read(Value tile, Position at, int64_t count,
                           Computed &computed) {
  if (Value known = computed.lookup(tile))
    return known;
  Value buffer = buffers.lookup(tile);
  Value vector = buffer ? emit.loadVector(buffer, at, count)
                        : compute(tile.getDefiningOp(), at, count, computed);
  computed[tile] = vector;
  return vector;
}

Value KernelLowering::compute(Operation *op, Position at, int64_t count,
                              Computed &computed) {
  if (isa<arith::ConstantOp>(op))
    return emit.splat(emitElementwise(emit, op, {}), count);
  if (auto load = dyn_cast<tile::LoadOp>(op))
    return readInPlace(load, at, count);
  if (isa<tile::IotaOp>(op))
    return emit.count(at.column, count);
  if (auto splat = dyn_cast<tile::SplatOp>(op))
    return emit.splat(scalars.lookup(splat.getInput()), count);
  if (auto broadcast = dyn_cast<tile::BroadcastOp>(op)) {
    Value input = broadcast.getInput();
    if (broadcast.getAxis() == 0)
      return read(input, {.column = at.column}, count);
    return emit.splat(readScalar(input, {.column = at.row}), count);
  }
  Values operands;
  for (Value operand : op->getOperands())
    operands.push_back(isTile(operand) ? read(operand, at, count, computed)
                                       : scalars.lookup(operand));
  return emitElementwise(emit, op, operands);
}

Value KernelLowering::readScalar(Value tile, Position at) {
  if (Value buffer = buffers.lookup(tile))
    return emit.loadScalar(buffer, at);
  return readScalar(tile.getDefiningOp<tile::TransposeOp>().getInput(),
                    {at.column, at.row});
}
