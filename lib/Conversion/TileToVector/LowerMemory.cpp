// The kernel's arguments, and every access to the caller's tensors.
//
// A row moves in whole vectors as far as it is valid and contiguous, and then
// element by element. Masks made at run time would not do: AVX2 has no masked
// instructions for 16-bit elements. A column of a narrow table, such as one tap
// of a filter, moves in vectors too, under a constant mask.

#include "Elementwise.h"
#include "Fusion.h"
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

/// The largest stride that moves in vectors.
static constexpr int64_t kMaxSpacing = 8;

/// The stride of the access's rows if they run down a narrow table that is
/// dense, or zero if there is no such table.
static int64_t getSpacing(tile::AccessOpInterface access) {
  ArrayRef<int64_t> shape = access.getMemory().getType().getShape();
  bool down = access.getAlong().back() == std::ssize(shape) - 2;
  return down && 1 < shape.back() && shape.back() <= kMaxSpacing ? shape.back()
                                                                 : 0;
}

/// True in `count` lanes that are `spacing` apart.
static Value getSpacedMask(Emitter &emit, int64_t count, int64_t spacing) {
  SmallVector<bool> mask;
  for (int64_t lane = 0; lane < count * spacing; ++lane)
    mask.push_back(lane % spacing == 0);
  return arith::ConstantOp::create(emit, emit.getBoolVectorAttr(mask));
}

static Value loadSpaced(Emitter &emit, VectorType type, Value address,
                        int64_t spacing) {
  int64_t count = type.getNumElements();
  Value mask = getSpacedMask(emit, count, spacing);
  Value spaced = LLVM::MaskedLoadOp::create(
      emit, VectorType::get(count * spacing, type.getElementType()), address,
      mask,
      /*pass_thru=*/Value(), getElementBytes(type));
  SmallVector<int64_t> sources;
  for (int64_t lane = 0; lane < count; ++lane)
    sources.push_back(lane * spacing);
  return emit.shuffle(spaced, spaced, sources);
}

static void storeSpaced(Emitter &emit, Value vector, Value address,
                        int64_t spacing) {
  auto type = cast<VectorType>(vector.getType());
  int64_t count = type.getNumElements();
  SmallVector<int64_t> sources;
  for (int64_t lane = 0; lane < count * spacing; ++lane)
    sources.push_back(lane / spacing);
  Value spaced = emit.shuffle(vector, vector, sources);
  LLVM::MaskedStoreOp::create(emit, spaced, address,
                              getSpacedMask(emit, count, spacing),
                              getElementBytes(type));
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
  Values grid;
  for (int axis = 0; axis < tile::kGridRank; ++axis)
    grid.push_back(take(emit.getIndexType()));
  auto getIds = [&](Value number) {
    Values ids;
    for (Value extent : grid) {
      ids.push_back(arith::RemUIOp::create(emit, number, extent));
      number = emit.divide(number, extent);
    }
    return ids;
  };
  programIds = getIds(program);
  nextProgramIds = getIds(emit.add(program, 1));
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

  /// How many leading elements can move in vectors of `count`, which need a
  /// stride of `spacing`.
  Value getVectorLength(Emitter &emit, int64_t count,
                        int64_t spacing = 1) const {
    Value whole = emit.createOrFold<arith::AndIOp>(length, emit.index(-count));
    Value suits = emit.equal(stride, spacing);
    return emit.createOrFold<arith::SelectOp>(suits, whole, emit.index(0));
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

Value KernelLowering::isWhole(tile::AccessOpInterface access) {
  Value whole = arith::ConstantIntOp::create(emit, 1, /*width=*/1);
  for (auto [extent, size] :
       zip(getValidExtents(access), access.getTileType().getShape()))
    whole = emit.createOrFold<arith::AndIOp>(emit.equal(extent, size), whole);
  return whole;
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
  if (isReadInPlace(load))
    return;
  // With no buffer of its own, the load fills that of its one user, an extf.
  Operation *widening =
      buffers.contains(load.getTile()) ? nullptr : *load->user_begin();
  Value buffer = buffers.at((widening ? widening : load)->getResult(0));
  auto keep = [&](const Row &row, Value column, Value value) {
    emit.store(widening ? emitElementwise(emit, widening, value) : value,
               buffer, {row.index, column});
  };

  ArrayRef<int64_t> shape = load.getTileType().getShape();
  emit.branch(
      isWhole(load), [] {},
      [&] {
        Value zeros = arith::ConstantOp::create(
            emit, emit.getZeroAttr(
                      VectorType::get(lanes, getElementTypeOrSelf(buffer))));
        auto clear = [&](Value row) {
          emit.loop(0, shape.back(), lanes, [&](Value column) {
            emit.store(zeros, buffer, {row, column});
          });
        };
        if (shape.size() == 1)
          return clear(nullptr);
        Values valid = getValidExtents(load);
        Value first = emit.createOrFold<arith::SelectOp>(
            emit.equal(valid[1], shape[1]), valid[0], emit.index(0));
        emit.loop(first, shape[0], 1, clear);
      });

  planPrefetches(load);
  forEachValidRow(load, [&](const Row &row) {
    auto type = VectorType::get(lanes, row.element);
    Value split = row.getVectorLength(emit, lanes);
    emit.loop(0, split, lanes, [&](Value column) {
      keep(row, column, loadFrom(emit, type, row.getAddress(emit, column)));
    });
    if (int64_t spacing = getSpacing(load)) {
      Value spaced = row.getVectorLength(emit, lanes, spacing);
      emit.loop(0, spaced, lanes, [&](Value column) {
        keep(row, column,
             loadSpaced(emit, type, row.getAddress(emit, column), spacing));
      });
      split = emit.max(split, spaced);
    }
    emit.loop(split, row.length, 1, [&](Value column) {
      keep(row, column,
           loadFrom(emit, row.element, row.getAddress(emit, column)));
    });
  });
}

Value KernelLowering::loadVector(tile::LoadOp load, Value column,
                                 int64_t count) {
  Type element = getRegisterType(load.getTileType());
  Value start = getAddress(load.getMemory(), lookUp(load.getOffsets()));
  return loadFrom(emit, VectorType::get(count, element),
                  emit.advance(start, element, column));
}

Value KernelLowering::readInPlace(tile::LoadOp load, Position at,
                                  int64_t count) {
  Value stride = memories.at(load.getMemory()).strides[load.getAlong().front()];
  return loadVector(load, emit.add(emit.mul(at.row, stride), at.column), count);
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
  int64_t step = getStep(store.getTile());
  forEachValidRow(store, [&](const Row &row) {
    Value split = row.getVectorLength(emit, step);
    emit.loop(0, split, step, [&](Value column) {
      emitPrefetches(store, store.getTile(), {row.index, column}, {1, step});
      Value vector = read(store.getTile(), {row.index, column}, step);
      storeTo(emit, vector, row.getAddress(emit, column));
    });
    if (int64_t spacing = getSpacing(store)) {
      Value spaced = row.getVectorLength(emit, lanes, spacing);
      emit.loop(0, spaced, lanes, [&](Value column) {
        Value vector = read(store.getTile(), {row.index, column}, lanes);
        storeSpaced(emit, vector, row.getAddress(emit, column), spacing);
      });
      split = emit.max(split, spaced);
    }
    emit.loop(split, row.length, lanes, [&](Value first) {
      Value vector = read(store.getTile(), {row.index, first}, lanes);
      forEachLane(emit, vector, first, row.length,
                  [&](Value element, Value column) {
                    storeTo(emit, element, row.getAddress(emit, column));
                  });
    });
  });
}

void KernelLowering::storeVector(tile::StoreOp store, Value column,
                                 Value vector) {
  Value start = getAddress(store.getMemory(), lookUp(store.getOffsets()));
  storeTo(emit, vector,
          emit.advance(start, getElementTypeOrSelf(vector), column));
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
