//===- Matrix.cpp - mma, ldmatrix, stmatrix and movmatrix -----------------===//

#include "Instructions/Matrix.h"

#include "Instructions/Numerics.h"
#include "Instructions/Opcodes.h"
#include "Machine/Block.h"
#include "Machine/MemoryPort.h"

#include <cstring>

namespace gdn::emu {

using types::b32;

static Error checkWholeWarp(Warp &warp, LaneMask lanes) {
  return warp.checkWhole(lanes, "a matrix instruction");
}

void takeWarpWideModifiers(Decoder &d) {
  d.require(d.take("sync") && d.take("aligned"));
  d.waitForLanes(d.getConstant(allLanes));
}

Lanes transpose(const Lanes &tile) {
  using Halves = std::array<std::array<uint16_t, tileRows>, tileRows>;
  auto source = std::bit_cast<Halves>(tile);
  Halves result;
  for (unsigned row = 0; row < tileRows; ++row)
    for (unsigned column = 0; column < tileRows; ++column)
      result[row][column] = source[column][row];
  return std::bit_cast<Lanes>(result);
}

/// Lane `8 * i + r` gives the address of row `r` of tile `i`.
template <bool Transposes>
static Error runLoadMatrix(Warp &warp, const Step &step, LaneMask lanes) {
  if (Error error = checkWholeWarp(warp, lanes))
    return error;
  MemoryPort port(warp, step.memory, /*isCollective=*/true);
  std::array<Lanes, 4> tiles;
  for (size_t lane = 0; lane < step.slots.size() * tileRows; ++lane)
    if (Error error = port.read(
            lane, &tiles[lane / tileRows][lane % tileRows * wordsPerRow]))
      return error;
  for (size_t i = 0; i < step.slots.size(); ++i)
    warp[step.slots[i]] = Transposes ? transpose(tiles[i]) : tiles[i];
  return Error::success();
}

template <bool Transposes>
static Error runStoreMatrix(Warp &warp, const Step &step, LaneMask lanes) {
  if (Error error = checkWholeWarp(warp, lanes))
    return error;
  MemoryPort port(warp, step.memory, /*isCollective=*/true);
  for (size_t i = 0; i < step.slots.size(); ++i) {
    const Lanes &source = warp[step.slots[i]];
    Lanes tile = Transposes ? transpose(source) : source;
    for (size_t row = 0; row < tileRows; ++row)
      if (Error error =
              port.write(i * tileRows + row, &tile[row * wordsPerRow]))
        return error;
  }
  return Error::success();
}

static void decodeLoadOrStoreMatrix(Decoder &d) {
  bool isStore = d.getOpcode() == "stmatrix", transposes = d.take("trans");
  takeWarpWideModifiers(d);
  d.require(d.take("m8n8") && d.takeType() == types::b16);
  d.requireArchitecture(isStore ? 90 : 75);
  unsigned numTiles = 1U << d.expectOneOf({"x1", "x2", "x4"});
  Space space = d.takeSpace();
  d.require(space == Space::Shared || space == Space::Generic);
  MemoryOperand memory = d.useAddress(isStore ? 0 : 1, space, 16);

  llvm::SmallVector<Slot> slots;
  for (const ptx::Operand &tile : d.getVector(isStore ? 1 : 0, numTiles))
    slots.push_back(isStore ? d.use(tile, b32) : d.getResult(tile, b32));
  Handler load = transposes ? runLoadMatrix<true> : runLoadMatrix<false>;
  Handler store = transposes ? runStoreMatrix<true> : runStoreMatrix<false>;
  d.addStep(isStore ? store : load, slots).memory = memory;
}

static Error runMoveMatrix(Warp &warp, const Step &step, LaneMask lanes) {
  warp[step.slots[0]] = transpose(warp[step.slots[1]]);
  return checkWholeWarp(warp, lanes);
}

static void decodeMoveMatrix(Decoder &d) {
  takeWarpWideModifiers(d);
  d.require(d.take("m8n8") && d.take("trans") && d.takeType() == types::b16);
  d.define(0, b32, d.compute(runMoveMatrix, 1, d.use(1, b32)));
}

/// A tile as floats, in row-major order: 8 by 8, or 8 by 4 for tf32.
using WideTile = std::array<float, 64>;

[[gnu::always_inline]] static inline void
widen(WideTile &wide, const Lanes &tile, Type::Kind kind) {
  auto halves = std::bit_cast<std::array<uint16_t, 64>>(tile);
  if (kind == Type::BFloat)
    std::ranges::transform(halves, wide.begin(), widenBf16);
  else if (kind == Type::Float)
    std::ranges::transform(halves, wide.begin(), widenF16);
  else // The hardware ignores the 13 bits that tf32 does not have.
    std::ranges::transform(tile, wide.begin(), [](uint32_t bits) {
      return std::bit_cast<float>(bits & ~0x1fffU);
    });
}

GDN_EMULATOR_HOT static void addProducts(std::array<Lanes, 4> &d,
                                         const Fragments &in) {
  using Row = float __attribute__((vector_size(8 * sizeof(float))));
  unsigned depth = in.kind == Type::TensorFloat ? 4 : 8;
  for (unsigned half = 0; half < 2; ++half) {
    std::array<float, 64> flat;
    for (size_t lane = 0; lane < warpSize; ++lane)
      for (unsigned j = 0; j < 2; ++j)
        flat[2 * lane + j] = getLane<float>(in.c[2 * half + j], lane);
    Row sums[tileRows];
    std::memcpy(sums, flat.data(), sizeof(sums));

    for (unsigned tile = 0; tile < in.numTilesAlongK; ++tile) {
      WideTile a, b;
      widen(a, *in.a[2 * tile + half], in.kind);
      widen(b, *in.b[tile], in.kind);
      for (unsigned k = 0; k < depth; ++k) {
        Row rowOfB;
        for (unsigned column = 0; column < 8; ++column)
          rowOfB[column] = b[column * depth + k];
#pragma GCC unroll 8
        for (unsigned row = 0; row < tileRows; ++row)
          sums[row] += a[row * depth + k] * rowOfB;
      }
    }

    std::memcpy(flat.data(), sums, sizeof(sums));
    for (size_t lane = 0; lane < warpSize; ++lane)
      for (unsigned j = 0; j < 2; ++j)
        setLane(&d[2 * half + j], lane, canonicalize(flat[2 * lane + j]));
  }
}

void multiply(Warp &warp, const Fragments &in, const Slot *results) {
  std::array<Lanes, 4> d;
  addProducts(d, in);
  for (unsigned i = 0; i < 4; ++i)
    warp[results[i]] = d[i];
  uint64_t k = in.numTilesAlongK * (in.kind == Type::TensorFloat ? 4ULL : 8ULL);
  warp.block.counters.tensorCoreFlops += k * 2 * 16 * 8;
}

/// Slots: four of D, four of C, the kind of the inputs, then for each step
/// along k two tiles of A and one of B.
static Error runMma(Warp &warp, const Step &step, LaneMask lanes) {
  if (Error error = checkWholeWarp(warp, lanes))
    return error;
  const Slot *slots = step.slots.data();
  Fragments in = {Type::Kind(warp[slots[8]][0]),
                  unsigned(step.slots.size() - 9) / 3};
  for (unsigned i = 0; i < 4; ++i)
    in.c[i] = &warp[slots[4 + i]];
  for (size_t tile = 0; tile < in.numTilesAlongK; ++tile) {
    in.a[2 * tile] = &warp[slots[9 + 3 * tile]];
    in.a[2 * tile + 1] = &warp[slots[10 + 3 * tile]];
    in.b[tile] = &warp[slots[11 + 3 * tile]];
  }
  multiply(warp, in, slots);
  return Error::success();
}

static void decodeMma(Decoder &d) {
  takeWarpWideModifiers(d);
  d.require(d.takeSequence({"row", "col"}));
  unsigned k = 4U << d.expectOneOf({"m16n8k4", "m16n8k8", "m16n8k16"});
  Type result = d.takeType(), input = d.takeType();
  unsigned numTilesAlongK = k * input.getBits() / 128;
  if (result != types::f32 || d.takeType() != input || d.takeType() != result ||
      (input != types::f16 && input != types::bf16 && input != types::tf32) ||
      (numTilesAlongK != 1 && numTilesAlongK != 2))
    return d.refuse();
  d.requireArchitecture(input == types::f16 && k == 8 ? 75 : 80);

  llvm::SmallVector<Slot, 16> slots;
  for (const ptx::Operand &element : d.getVector(0, 4))
    slots.push_back(d.getResult(element, result));
  for (const ptx::Operand &element : d.getVector(3, 4))
    slots.push_back(d.use(element, result));
  slots.push_back(d.getConstant(input.kind));
  llvm::ArrayRef<ptx::Operand> a = d.getVector(1, 2 * numTilesAlongK);
  llvm::ArrayRef<ptx::Operand> b = d.getVector(2, numTilesAlongK);
  for (size_t tile = 0; tile < numTilesAlongK; ++tile)
    slots.append({d.use(a[2 * tile], b32), d.use(a[2 * tile + 1], b32),
                  d.use(b[tile], b32)});
  d.addStep(runMma, slots);
}

llvm::ArrayRef<Opcode> getMatrixOpcodes() {
  static constexpr Opcode opcodes[] = {{"ldmatrix", decodeLoadOrStoreMatrix},
                                       {"mma", decodeMma},
                                       {"movmatrix", decodeMoveMatrix},
                                       {"stmatrix", decodeLoadOrStoreMatrix}};
  return opcodes;
}

} // namespace gdn::emu
