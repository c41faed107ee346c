// The kernel's arguments, and every access to the caller's tensors.
//
// A row moves in whole vectors as far as it is valid and contiguous, and then
// element by element. Masked instructions would not do: AVX2 has none for
// 16-bit elements.

#include "Elementwise.h"
#include "KernelLowering.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;
using namespace gdn;
using namespace gdn::cpu;

/// Nothing is assumed of an address but that it is an element's.
static unsigned getElementBytes(Type type) {
  return getElementTypeOrSelf(type).getIntOrFloatBitWidth() / 8;
}

static Value loadFrom(Emitter &emit, Type type, Value address) {
  return LLVM::LoadOp::create(emit, type, address, getElementBytes(type));
}

static void storeTo(Emitter &emit, Value value, Value address) {
  LLVM::StoreOp::create(emit, value, address, getElementBytes(value.getType()));
}

//===----------------------------------------------------------------------===//
// Arguments and scalars
//===----------------------------------------------------------------------===//

void KernelLowering::unpackArguments(Value slots, Value program) {
  int64_t slot = 0;
  auto take = [&](Type type) -> Value {
    Value address = emit.advance(slots, emit.getI64Type(), slot++);
    if (!type.isIndex())
      return LLVM::LoadOp::create(emit, type, address);
    return arith::IndexCastOp::create(
        emit, type, LLVM::LoadOp::create(emit, emit.getI64Type(), address));
  };
  auto takeDynamic = [&](ArrayRef<int64_t> numbers) {
    Values values;
    for (int64_t number : numbers)
      values.push_back(ShapedType::isDynamic(number) ? take(emit.getIndexType())
                                                     : emit.index(number));
    return values;
  };

  for (Value argument : kernel.getArguments()) {
    auto type = dyn_cast<MemRefType>(argument.getType());
    if (!type) {
      scalars.map(argument, take(argument.getType()));
      continue;
    }
    memories[argument] = {take(slots.getType()), takeDynamic(type.getShape()),
                          takeDynamic(type.getStridesAndOffset().first)};
  }
  for (int axis = 0; axis < tile::kGridRank; ++axis) {
    Value extent = take(emit.getIndexType());
    programIds.push_back(arith::RemUIOp::create(emit, program, extent));
    program = arith::DivUIOp::create(emit, program, extent);
  }
}

Value KernelLowering::getAddress(Value memory, ValueRange indices) {
  const Memory &unpacked = memories.at(memory);
  Value offset = emit.index(0);
  for (auto [index, stride] : zip(indices, unpacked.strides))
    offset = emit.add(offset, emit.mul(index, stride));
  return emit.advance(unpacked.address, getRegisterType(memory.getType()),
                      offset);
}

void KernelLowering::lower(memref::LoadOp load) {
  Value address = getAddress(load.getMemref(), lookUp(load.getIndices()));
  scalars.map(load.getResult(),
              loadFrom(emit, getRegisterType(load.getType()), address));
}

void KernelLowering::lower(memref::DimOp dim) {
  const Values &sizes = memories.at(dim.getSource()).sizes;
  Value wanted = scalars.lookup(dim.getIndex());
  Value result = emit.index(0);
  for (auto [axis, size] : enumerate(sizes))
    result = emit.createOrFold<arith::SelectOp>(
        emit.equal(wanted, static_cast<int64_t>(axis)), size, result);
  scalars.map(dim.getResult(), result);
}

//===----------------------------------------------------------------------===//
// Tiles
//===----------------------------------------------------------------------===//

struct KernelLowering::Row {
  /// The row of the tile, as in Position.
  Value index;
  Type element;
  Value start, stride;
  /// The number of valid elements.
  Value length;

  Value getAddress(Emitter &emit, Value column) const {
    return emit.advance(start, element, emit.mul(column, stride));
  }

  /// How many leading elements can move in vectors of `count`.
  Value getVectorLength(Emitter &emit, int64_t count) const {
    Value whole = emit.createOrFold<arith::AndIOp>(length, emit.index(-count));
    Value contiguous = emit.equal(stride, 1);
    return emit.createOrFold<arith::SelectOp>(contiguous, whole, emit.index(0));
  }
};

/// One for each axis of the tile, between zero and its size.
Values KernelLowering::getValidExtents(tile::AccessOpInterface access) {
  Values extents;
  for (auto [axis, size] : enumerate(access.getTileType().getShape())) {
    if (access.getValid().empty())
      extents.push_back(emit.index(size));
    else
      extents.push_back(
          emit.max(emit.min(scalars.lookup(access.getValid()[axis]), size), 0));
  }
  return extents;
}

void KernelLowering::forEachValidRow(tile::AccessOpInterface access,
                                     function_ref<void(const Row &)> body) {
  const Values &strides = memories.at(access.getMemory()).strides;
  ArrayRef<int64_t> along = access.getAlong();
  Values valid = getValidExtents(access);
  Row first{nullptr, getRegisterType(access.getTileType()),
            getAddress(access.getMemory(), lookUp(access.getOffsets())),
            strides[along.back()], valid.back()};
  if (along.size() == 1)
    return body(first);
  emit.loop(0, valid.front(), 1, [&](Value index) {
    Row row = first;
    row.index = index;
    row.start = emit.advance(first.start, first.element,
                             emit.mul(index, strides[along.front()]));
    body(row);
  });
}

void KernelLowering::lower(tile::LoadOp load) {
  // With no buffer of its own, the load fills that of its one user, an extf.
  Operation *widening =
      buffers.contains(load.getTile()) ? nullptr : *load->user_begin();
  Value buffer = buffers.at((widening ? widening : load)->getResult(0));
  auto copy = [&](const Row &row, Value column, Type type) {
    Value value = loadFrom(emit, type, row.getAddress(emit, column));
    emit.store(widening ? emitElementwise(emit, widening, value) : value,
               buffer, {row.index, column});
  };

  ArrayRef<int64_t> shape = load.getTileType().getShape();
  Value whole = arith::ConstantIntOp::create(emit, 1, /*width=*/1);
  for (auto [extent, size] : zip(getValidExtents(load), shape))
    whole = emit.createOrFold<arith::AndIOp>(emit.equal(extent, size), whole);
  emit.branch(
      whole, [] {},
      [&] {
        Value zeros = arith::ConstantOp::create(
            emit, emit.getZeroAttr(
                      VectorType::get(lanes, getElementTypeOrSelf(buffer))));
        emit.forEachVector(shape, lanes,
                           [&](Position at) { emit.store(zeros, buffer, at); });
      });

  forEachValidRow(load, [&](const Row &row) {
    Value split = row.getVectorLength(emit, lanes);
    emit.loop(0, split, lanes, [&](Value column) {
      copy(row, column, VectorType::get(lanes, row.element));
    });
    emit.loop(split, row.length, 1,
              [&](Value column) { copy(row, column, row.element); });
  });
}

/// Visits the lanes of `vector`, which starts at `column`, up to `length`.
static void forEachLane(Emitter &emit, Value vector, Value column, Value length,
                        function_ref<void(Value lane, Value column)> body) {
  int64_t count = cast<VectorType>(vector.getType()).getNumElements();
  emit.loop(0, emit.min(emit.sub(length, column), count), 1, [&](Value lane) {
    Value element = emit.extract(vector, lane);
    body(element, emit.add(column, lane));
  });
}

void KernelLowering::lower(tile::StoreOp store) {
  RankedTensorType type = store.getTileType();
  int64_t step = getStep(store.getTile());
  forEachValidRow(store, [&](const Row &row) {
    Value split = row.getVectorLength(emit, step);
    Value before =
        row.index ? emit.mul(row.index, type.getShape().back()) : emit.index(0);
    emit.loop(0, split, step, [&](Value column) {
      emitPrefetches(store, emit.divide(emit.add(before, column), step),
                     type.getNumElements() / step);
      Value vector = read(store.getTile(), {row.index, column}, step);
      storeTo(emit, vector, row.getAddress(emit, column));
    });
    emit.loop(split, row.length, lanes, [&](Value first) {
      Value vector = read(store.getTile(), {row.index, first}, lanes);
      forEachLane(emit, vector, first, row.length,
                  [&](Value element, Value column) {
                    storeTo(emit, element, row.getAddress(emit, column));
                  });
    });
  });
}

void KernelLowering::lower(tile::AtomicAddOp add) {
  forEachValidRow(add, [&](const Row &row) {
    emit.loop(0, row.length, lanes, [&](Value first) {
      Value vector = read(add.getTile(), {row.index, first}, lanes);
      forEachLane(
          emit, vector, first, row.length, [&](Value element, Value column) {
            LLVM::AtomicRMWOp::create(emit, LLVM::AtomicBinOp::fadd,
                                      row.getAddress(emit, column), element,
                                      LLVM::AtomicOrdering::monotonic);
          });
    });
  });
}
