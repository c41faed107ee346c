//===- Warpgroup.cpp - wgmma and setmaxnreg -------------------------------===//
//
// Each warp computes its 16 rows of a product at once. Until a wait for its
// group, it is a fault to touch the product's registers or to overwrite its
// operands, so no kernel can tell that from a product that runs at any later
// time.
//
//===----------------------------------------------------------------------===//

#include "Instructions/Matrix.h"
#include "Instructions/Opcodes.h"
#include "Machine/Block.h"

#include <cstring>

namespace gdn::emu {

using types::b32;
using types::b64;

static constexpr unsigned rowBytes = 16, tilesAlongK = 2, registersOfA = 4;

namespace {

/// The slots of a product. After them come the registers of A, unless it has a
/// descriptor, and then those of the accumulator.
enum ProductSlot : uint8_t { Form, DescriptorA, DescriptorB, Adds, Registers };

/// What the text of a `wgmma.mma_async` fixes.
struct ProductForm {
  Type::Kind kind;
  uint8_t tilesAlongN;
  bool isAInRegisters, negates, transposesA, transposesB;
  uint16_t unused = 0;
};

/// A matrix in shared memory, as its descriptor gives it. Its tiles are what
/// the ISA calls core matrices.
struct SharedMatrix {
  static Expected<SharedMatrix> decode(uint64_t descriptor, bool isTransposed);

  /// Where a tile starts before the swizzle; `outer` counts along M or N.
  uint32_t getTileStart(unsigned outer, unsigned alongK) const {
    if (spanBytes == rowBytes)
      return start + outer * strideBytes + alongK * leadingBytes;
    if (!isTransposed)
      return start + outer * strideBytes + alongK * rowBytes;
    unsigned perSpan = spanBytes / rowBytes;
    return start + outer % perSpan * rowBytes + outer / perSpan * leadingBytes +
           alongK * strideBytes;
  }

  /// Reads a tile, with a row for each index along M or N.
  Error read(SharedMemory &memory, const Accessor &accessor, unsigned outer,
             unsigned alongK, Lanes &tile) const;

  uint32_t start, leadingBytes, strideBytes;
  /// The width of the swizzle, which is also the distance between the rows of
  /// a tile.
  uint32_t spanBytes;
  /// Whether M or N is contiguous, rather than K.
  bool isTransposed;
};

} // namespace

Expected<SharedMatrix> SharedMatrix::decode(uint64_t descriptor,
                                            bool isTransposed) {
  constexpr uint64_t baseOffsetBits = uint64_t(7) << 49;
  constexpr uint64_t fieldBits = 0xc000'3fff'3fff'3fff | baseOffsetBits;
  if (descriptor & ~fieldBits)
    return makeFault(FaultKind::InvalidDescriptor,
                     "has the matrix descriptor 0x" +
                         Twine::utohexstr(descriptor) +
                         ", which has bits set between its fields");
  uint64_t mode = descriptor >> 62;
  // Without a swizzle the base offset has no meaning.
  if (mode != 0 && (descriptor & baseOffsetBits))
    return makeFault(FaultKind::Unsupported,
                     "has a matrix descriptor with a base offset, which the "
                     "emulator does not implement");
  auto getBytes = [&](unsigned bit) {
    return uint32_t(descriptor >> bit & 0x3fff) << 4;
  };
  constexpr std::array<uint32_t, 4> spans = {rowBytes, 128, 64, 32};
  return SharedMatrix{getBytes(0), getBytes(16), getBytes(32), spans[mode],
                      isTransposed};
}

Error SharedMatrix::read(SharedMemory &memory, const Accessor &accessor,
                         unsigned outer, unsigned alongK, Lanes &tile) const {
  uint32_t first = getTileStart(outer, alongK);
  uint32_t patternBytes = tileRows * spanBytes;
  if (spanBytes != rowBytes && first % patternBytes >= spanBytes)
    return makeFault(FaultKind::Misaligned,
                     "reads a core matrix at shared address " + Twine(first) +
                         ", which is misaligned: with a swizzle of " +
                         Twine(spanBytes) +
                         " bytes it must start in the first row after a "
                         "multiple of " +
                         Twine(patternBytes));
  for (size_t row = 0; row < tileRows; ++row) {
    uint32_t address = swizzle(first + row * spanBytes, spanBytes);
    if (Error error =
            memory.check({AccessKind::Read, address, rowBytes}, accessor))
      return error;
    std::memcpy(&tile[row * wordsPerRow], memory.getPointer(address), rowBytes);
  }
  if (isTransposed)
    tile = transpose(tile);
  return Error::success();
}

/// The 16 rows of A that belong to the warp, in the order of `Fragments::a`.
static Error readA(Warp &warp, const Step &step, ProductForm form,
                   const Accessor &accessor,
                   std::array<Lanes, registersOfA> &tiles) {
  if (form.isAInRegisters) {
    for (unsigned i = 0; i < registersOfA; ++i)
      tiles[i] = warp[step.slots[Registers + i]];
    return Error::success();
  }
  Expected<SharedMatrix> a = SharedMatrix::decode(
      warp.read64(step.slots[DescriptorA], 0), form.transposesA);
  if (!a)
    return a.takeError();
  unsigned firstTile = 2 * (warp.getIndex() % warpsPerGroup);
  for (unsigned i = 0; i < registersOfA; ++i)
    if (Error error = a->read(warp.block.shared, accessor, firstTile + i % 2,
                              i / 2, tiles[i]))
      return error;
  return Error::success();
}

/// Computes the warp's quarter of the product.
static Error issueProduct(Warp &warp, const Step &step) {
  auto form = std::bit_cast<ProductForm>(warp.read64(step.slots[Form], 0));
  llvm::ArrayRef<Slot> registers =
      llvm::ArrayRef(step.slots).drop_front(Registers);
  llvm::ArrayRef<Slot> sums = registers.take_back(4 * size_t(form.tilesAlongN));
  Event end = warp.products.getOpenGroup(warp.block);
  unsigned line = warp.getInstruction().line.number;
  uint32_t shape = 2 * form.tilesAlongN + (form.kind == Type::TensorFloat);
  if (Error error = warp.productRegisters.claim(
          registers.drop_back(sums.size()), ProductRegisters::operandA,
          end.epoch, line))
    return error;
  if (Error error = warp.productRegisters.claim(sums, shape, end.epoch, line))
    return error;

  Accessor accessor = {warp.clock, Accessor::wholeWarp, line, end,
                       /*isAsyncProxy=*/true};
  std::array<Lanes, registersOfA> tilesOfA;
  if (Error error = readA(warp, step, form, accessor, tilesOfA))
    return error;
  if (form.negates)
    for (Lanes &tile : tilesOfA)
      for (uint32_t &word : tile)
        word ^= form.kind == Type::TensorFloat ? 0x80000000 : 0x80008000;
  Expected<SharedMatrix> b = SharedMatrix::decode(
      warp.read64(step.slots[DescriptorB], 0), form.transposesB);
  if (!b)
    return b.takeError();

  static constexpr Lanes zeros = {};
  bool adds = warp[step.slots[Adds]][0] != 0;
  std::array<Lanes, tilesAlongK> tilesOfB;
  Fragments in = {form.kind, tilesAlongK};
  for (unsigned i = 0; i < registersOfA; ++i)
    in.a[i] = &tilesOfA[i];
  for (size_t n = 0; n < form.tilesAlongN; ++n) {
    for (unsigned k = 0; k < tilesAlongK; ++k) {
      if (Error error = b->read(warp.block.shared, accessor, n, k, tilesOfB[k]))
        return error;
      in.b[k] = &tilesOfB[k];
    }
    for (unsigned i = 0; i < 4; ++i)
      in.c[i] = adds ? &warp[sums[4 * n + i]] : &zeros;
    multiply(warp, in, &sums[4 * n]);
  }
  return Error::success();
}

static Error runProduct(Warp &warp, const Step &step, LaneMask lanes) {
  uint64_t a = warp.read64(step.slots[DescriptorA], 0);
  uint64_t b = warp.read64(step.slots[DescriptorB], 0);
  const Lanes &adds = warp[step.slots[Adds]];
  if (Error error = warp.block.warpgroups.join(
          warp, lanes, {&warp.getInstruction(), {a, b, adds[0]}}))
    return error;
  for (unsigned lane = 1; lane < warpSize; ++lane)
    if (warp.read64(step.slots[DescriptorA], lane) != a ||
        warp.read64(step.slots[DescriptorB], lane) != b ||
        adds[lane] != adds[0])
      return warp.blame(lane, makeFault(FaultKind::Divergence,
                                        "gives a wgmma other descriptors or "
                                        "another scale-d than lane 0 does"));
  warp.block.counters.warpgroupProducts += warp.getIndex() % warpsPerGroup == 0;
  if (Error error = issueProduct(warp, step))
    return addContext(std::move(error), "warp " + Twine(warp.getIndex()) + " ");
  return Error::success();
}

static Error joinGroup(Warp &warp, LaneMask lanes) {
  return warp.block.warpgroups.join(warp, lanes, {&warp.getInstruction()});
}

static Error runFence(Warp &warp, const Step &, LaneMask lanes) {
  warp.productRegisters.fence();
  return joinGroup(warp, lanes);
}

static Error runCommit(Warp &warp, const Step &, LaneMask lanes) {
  ++warp.products.numCommitted;
  return joinGroup(warp, lanes);
}

/// Slots: how many of the newest groups may stay pending.
static Error runWait(Warp &warp, const Step &step, LaneMask lanes) {
  if (auto end = warp.products.getAwaitedGroup(warp[step.slots[0]][0])) {
    warp.clock.acquire(allLanes, *end);
    warp.productRegisters.complete(end->epoch);
  }
  return joinGroup(warp, lanes);
}

/// Whether the constant in operand `index` is `yes` rather than `no`.
static bool takeChoice(Decoder &d, unsigned index, int64_t no, int64_t yes) {
  auto value = int64_t(d.getImmediate(index));
  if (value != no && value != yes)
    d.reject("needs " + Twine(no) + " or " + Twine(yes) + " as operand " +
             Twine(index + 1));
  return value == yes;
}

static void decodeProduct(Decoder &d) {
  auto [columns, depth] = d.takeWithPrefix("m64n").value_or("").split('k');
  Type result = d.takeType(), input = d.takeType();
  bool isTf32 = input == types::tf32;
  unsigned n = 0;
  if (result != types::f32 || d.takeType() != input ||
      (input != types::f16 && input != types::bf16 && !isTf32) ||
      columns.getAsInteger(10, n) || n == 0 || n % 8 != 0 || n > 256 ||
      depth != (isTf32 ? "8" : "16"))
    return d.refuse();

  ProductForm form = {input.kind, uint8_t(n / 8),
                      d.getOperand(1).kind == ptx::Operand::Vector};
  form.negates = takeChoice(d, 4, 1, -1) != takeChoice(d, 5, 1, -1);
  if (!isTf32) {
    form.transposesA = !form.isAInRegisters && takeChoice(d, 6, 0, 1);
    form.transposesB = takeChoice(d, form.isAInRegisters ? 6 : 7, 0, 1);
  }

  llvm::SmallVector<Slot> slots = {d.getConstant(std::bit_cast<uint64_t>(form)),
                                   form.isAInRegisters ? d.getConstant(0)
                                                       : d.use(1, b64),
                                   d.use(2, b64), d.use(3, types::pred)};
  if (form.isAInRegisters)
    for (const ptx::Operand &tile : d.getVector(1, registersOfA))
      slots.push_back(d.use(tile, b32));
  for (const ptx::Operand &sum : d.getVector(0, n / 2))
    slots.push_back(d.getResult(sum, result));
  d.builder.watchUses();
  d.addStep(runProduct, slots);
}

static void decodeWgmma(Decoder &d) {
  d.requireHopperOnly();
  takeWarpWideModifiers(d);
  if (d.take("fence"))
    d.addStep(runFence, {});
  else if (d.take("commit_group"))
    d.addStep(runCommit, {});
  else if (d.take("wait_group"))
    d.addStep(runWait, d.getConstant(d.getImmediate(0)));
  else if (d.take("mma_async"))
    decodeProduct(d);
  else
    d.refuse();
}

/// Slots: the count, and whether it is to rise.
static Error runSetRegisters(Warp &warp, const Step &step, LaneMask lanes) {
  uint32_t count = warp[step.slots[0]][0];
  Warpgroups &groups = warp.block.warpgroups;
  if (Error error = groups.join(warp, lanes, {nullptr, {count}}))
    return error;
  return groups.setRegisters(warp, count, warp[step.slots[1]][0] != 0);
}

static void decodeSetRegisters(Decoder &d) {
  d.requireHopperOnly();
  takeWarpWideModifiers(d);
  d.require(d.takeType().getBits() == 32);
  uint64_t count = d.getImmediate(0);
  if (count < 24 || count > 256 || count % 8 != 0)
    d.reject("needs a multiple of 8 from 24 to 256");
  d.addStep(runSetRegisters, {d.getConstant(count),
                              d.getConstant(d.expectOneOf({"dec", "inc"}))});
}

llvm::ArrayRef<Opcode> getWarpgroupOpcodes() {
  static constexpr Opcode opcodes[] = {{"setmaxnreg", decodeSetRegisters},
                                       {"wgmma", decodeWgmma}};
  return opcodes;
}

} // namespace gdn::emu
