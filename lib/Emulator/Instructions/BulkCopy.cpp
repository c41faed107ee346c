//===- BulkCopy.cpp - cp.async.bulk, plain and through tensor maps --------===//
//
// As for cp.async the bytes move at once, and every conflicting access is a
// fault until it is ordered after a wait. Only the report to the mbarrier comes
// later, when the schedule chooses.
//
//===----------------------------------------------------------------------===//

#include "Instructions/Opcodes.h"
#include "Instructions/Qualifiers.h"
#include "Machine/AddressSpace.h"
#include "Machine/Block.h"
#include "Machine/TensorMap.h"

#include <cstring>

namespace gdn::emu {

using types::b32;
using types::b64;

static constexpr unsigned chunkBytes = 16;

namespace {

/// The slots of a copy. After `Size` come the coordinates, if it has a map.
enum CopySlot : uint8_t { SharedAddress, GlobalAddress, Barrier, Size };

/// 16 bytes of shared memory, of which the first `bytes` are within the tensor.
struct Chunk {
  uint32_t shared;
  unsigned bytes;
  uint64_t global;
};

using Chunks = std::vector<Chunk>;

} // namespace

static Error checkAlignment(StringRef what, int64_t value, unsigned unit) {
  if (value % unit == 0)
    return Error::success();
  return makeFault(FaultKind::Misaligned,
                   "starts a bulk copy whose " + what + " is " + Twine(value) +
                       ", which is misaligned: not a multiple of " +
                       Twine(unit));
}

static Expected<Chunks> listRange(Warp &warp, const Step &step, unsigned lane) {
  uint32_t shared = warp[step.slots[SharedAddress]][lane];
  uint64_t global = warp.read64(step.slots[GlobalAddress], lane);
  uint32_t size = warp[step.slots[Size]][lane];
  for (auto [what, value] : {std::pair<StringRef, uint64_t>{"size", size},
                             {"shared address", shared},
                             {"global address", global}})
    if (Error error = checkAlignment(what, int64_t(value), chunkBytes))
      return error;
  if (size > warp.block.program.device.maxSharedBytesOptIn)
    return makeFault(FaultKind::OutOfBounds,
                     "starts a bulk copy of " + Twine(size) +
                         " bytes, which is more than all shared memory");
  Chunks chunks;
  for (uint32_t offset = 0; offset < size; offset += chunkBytes)
    chunks.push_back({shared + offset, chunkBytes, global + offset});
  return chunks;
}

static Expected<TensorMap> readMap(Block &block, uint64_t address) {
  auto refuse = [](const Twine &reason) {
    return makeFault(FaultKind::InvalidDescriptor,
                     "names a tensor map that " + reason);
  };
  Space space = getSpaceOf(address);
  if (space == Space::Shared || space == Space::Local)
    return refuse("is not in parameter, constant or global memory; declare "
                  "the parameter __grid_constant__");
  address -= getWindowBase(space);
  if (Error error = checkAlignment("tensor map's address", int64_t(address),
                                   TensorMap::alignment))
    return error;

  TensorMap map = {};
  if (space == Space::Global) {
    for (unsigned offset = 0; offset < sizeof(map); offset += chunkBytes)
      if (Error error = block.global.check(
              {AccessKind::Read, address + offset, chunkBytes}))
        return error;
    std::memcpy(&map, reinterpret_cast<const void *>(address), sizeof(map));
  } else {
    const std::vector<std::byte> &bytes =
        space == Space::Param ? block.params : block.program.data;
    if (address + sizeof(map) <= bytes.size())
      std::memcpy(&map, bytes.data() + address, sizeof(map));
  }
  if (map.tag != TensorMap::validTag)
    return refuse("cuTensorMapEncodeTiled has not written");
  return map;
}

/// The box lies densely in shared memory, innermost dimension first, before it
/// is swizzled.
static Expected<Chunks> listBox(Warp &warp, const Step &step, unsigned lane,
                                bool isStore) {
  Expected<TensorMap> map =
      readMap(warp.block, warp.read64(step.slots[GlobalAddress], lane));
  if (!map)
    return map.takeError();
  size_t rank = step.slots.size() - Size - 1;
  if (rank != map->rank)
    return makeFault(FaultKind::InvalidDescriptor,
                     "gives " + Twine(rank) +
                         " coordinates to a tensor map of rank " +
                         Twine(map->rank));
  std::array<int64_t, TensorMap::maxRank> origin = {};
  for (size_t i = 0; i < rank; ++i) {
    origin[i] = int32_t(warp[step.slots[Size + 1 + i]][lane]);
    if (isStore && origin[i] < 0)
      return makeFault(FaultKind::OutOfBounds,
                       "stores a box at the negative coordinate " +
                           Twine(origin[i]));
  }
  uint32_t shared = warp[step.slots[SharedAddress]][lane];
  int64_t left = origin[0] * map->elementBytes;
  if (Error error = checkAlignment("shared address", shared, 128))
    return error;
  if (Error error = checkAlignment("innermost coordinate, in bytes,", left, 16))
    return error;

  int64_t width = int64_t(map->counts[0]) * map->elementBytes;
  auto tensorWidth = int64_t(map->sizes[0] * map->elementBytes);
  int64_t numRows = 1;
  for (size_t i = 1; i < rank; ++i)
    numRows *= map->counts[i];
  if (numRows * width > warp.block.program.device.maxSharedBytesOptIn)
    return makeFault(FaultKind::OutOfBounds,
                     "copies a box of " + Twine(numRows * width) +
                         " bytes, which is more than all shared memory");

  Chunks chunks;
  for (int64_t row = 0; row < numRows; ++row) {
    uint64_t start = map->address;
    bool isInside = true;
    for (int64_t i = 1, rest = row; i < int64_t(rank);
         rest /= map->counts[i++]) {
      auto index = uint64_t(origin[i] + rest % map->counts[i] * map->steps[i]);
      isInside &= index < map->sizes[i];
      start += index * map->strides[i];
    }
    for (int64_t x = left; x < left + width; x += chunkBytes) {
      int64_t inside = isInside && x >= 0 ? tensorWidth - x : 0;
      chunks.push_back({swizzle(shared, map->swizzleBytes),
                        unsigned(std::clamp<int64_t>(inside, 0, chunkBytes)),
                        start + x});
      shared += chunkBytes;
    }
  }
  return chunks;
}

static Error load(Warp &warp, unsigned lane, const Chunks &chunks,
                  uint32_t barrierAddress) {
  Block &block = warp.block;
  Expected<Mbarrier &> barrier =
      block.mbarriers.find(warp, lane, barrierAddress);
  if (!barrier)
    return barrier.takeError();
  Accessor engine = {warp.clock, lane, warp.getInstruction().line.number,
                     barrier->getPhaseEnd(), /*isAsyncProxy=*/true};
  for (Chunk chunk : chunks) {
    if (Error error = block.shared.check(
            {AccessKind::Write, chunk.shared, chunkBytes}, engine))
      return error;
    std::byte *to = block.shared.getPointer(chunk.shared);
    std::memset(to, 0, chunkBytes);
    if (chunk.bytes == 0)
      continue;
    if (Error error =
            block.global.check({AccessKind::Read, chunk.global, chunk.bytes}))
      return error;
    std::memcpy(to, reinterpret_cast<const void *>(chunk.global), chunk.bytes);
    block.counters.globalBytesRead += chunk.bytes;
  }
  return block.mbarriers.startCopy(warp, lane, *barrier,
                                   chunks.size() * chunkBytes);
}

static Error store(Warp &warp, unsigned lane, const Chunks &chunks) {
  Block &block = warp.block;
  BulkStores &stores = warp.bulkStores[lane];
  Event end = stores.queue.getOpenGroup(block);
  stores.unread = &warp.getInstruction();
  stores.unreadGroup = end.epoch;
  Accessor engine = {warp.clock, lane, warp.getInstruction().line.number, end,
                     /*isAsyncProxy=*/true};
  for (Chunk chunk : chunks) {
    if (chunk.bytes == 0)
      continue;
    if (Error error = block.shared.check(
            {AccessKind::Read, chunk.shared, chunkBytes}, engine))
      return error;
    const std::byte *from = block.shared.getPointer(chunk.shared);
    if (Error error =
            block.global.check({AccessKind::AsyncWrite, chunk.global,
                                chunk.bytes, /*isStrong=*/false, from}))
      return error;
    std::memcpy(reinterpret_cast<void *>(chunk.global), from, chunk.bytes);
    stores.chunks.push_back({chunk.global, chunk.bytes, end.epoch});
    block.counters.globalBytesWritten += chunk.bytes;
  }
  return Error::success();
}

template <bool IsStore>
static Error runCopy(Warp &warp, const Step &step, LaneMask lanes) {
  for (unsigned lane : EachLane(lanes)) {
    ++warp.block.counters.bulkCopies;
    Expected<Chunks> chunks = step.slots.size() > Size + 1
                                  ? listBox(warp, step, lane, IsStore)
                                  : listRange(warp, step, lane);
    if (!chunks)
      return warp.blame(lane, chunks.takeError());
    if (Error error = IsStore ? store(warp, lane, *chunks)
                              : load(warp, lane, *chunks,
                                     warp[step.slots[Barrier]][lane]))
      return warp.blame(lane, std::move(error));
  }
  return Error::success();
}

static Error runCommit(Warp &warp, const Step &, LaneMask lanes) {
  for (unsigned lane : EachLane(lanes))
    ++warp.bulkStores[lane].queue.numCommitted;
  return Error::success();
}

/// Slots: how many of the newest groups may stay pending, and whether the
/// others need only have read their sources.
static Error runWait(Warp &warp, const Step &step, LaneMask lanes) {
  for (unsigned lane : EachLane(lanes)) {
    BulkStores &stores = warp.bulkStores[lane];
    std::optional<Event> end =
        stores.queue.getAwaitedGroup(warp[step.slots[0]][0]);
    if (!end)
      continue;
    warp.clock.acquire(getLaneBit(lane), *end);
    if (stores.unreadGroup <= end->epoch)
      stores.unread = nullptr;
    if (warp[step.slots[1]][0])
      continue;
    std::erase_if(stores.chunks, [&](BulkStores::Chunk chunk) {
      if (chunk.group <= end->epoch)
        warp.block.global.completeAsyncWrite(chunk.address, chunk.bytes);
      return chunk.group <= end->epoch;
    });
  }
  return Error::success();
}

/// Fills in `GlobalAddress` and the coordinates from `[map, {x, y, ...}]`.
static void useBox(Decoder &d, unsigned index,
                   llvm::SmallVectorImpl<Slot> &slots) {
  unsigned rank = 1 + d.expectOneOf({"1d", "2d", "3d", "4d", "5d"});
  d.take("tile");
  const ptx::Operand &box = d.getOperand(index);
  if (box.kind != ptx::Operand::Address || box.elements.size() != 2 ||
      box.elements[1].elements.size() != rank)
    return d.reject("needs a tensor map and " + Twine(rank) +
                    " coordinates as operand " + Twine(index + 1));
  const ptx::Operand &map = box.elements[0];
  Space space = map.kind == ptx::Operand::Name
                    ? d.builder.lookUp(map.name).space
                    : Space::Register;
  slots[GlobalAddress] = d.apply(
      [](uint64_t a, uint64_t b) { return a + b; }, d.use(map, b64),
      d.getConstant(space == Space::Register ? 0 : getWindowBase(space)));
  for (const ptx::Operand &coordinate : box.elements[1].elements)
    slots.push_back(d.use(coordinate, b32));
}

static void useRange(Decoder &d, unsigned index, unsigned sizeIndex,
                     llvm::SmallVectorImpl<Slot> &slots) {
  MemoryOperand global = d.useAddress(index, Space::Global, 1);
  slots[GlobalAddress] =
      d.apply([](uint64_t a, uint64_t b) { return a + b; }, global.base,
              d.getConstant(int64_t(global.offset)));
  slots[Size] = d.use(sizeIndex, b32);
}

static void decodeCopy(Decoder &d) {
  bool isTensor = d.take("tensor"), isPrefetch = d.take("prefetch");
  bool isStore = d.takeSequence({"global", "shared::cta"});
  if (isStore)
    d.require(d.take("bulk_group"));
  else
    d.require(d.take("global") &&
              (isPrefetch ||
               (takeSharedSpace(d) && d.take("mbarrier::complete_tx::bytes"))));
  dropCacheHints(d);

  llvm::SmallVector<Slot> slots(Size + 1, d.getConstant(0));
  unsigned global = isStore || isPrefetch ? 0 : 1;
  if (isTensor)
    useBox(d, global, slots);
  else
    useRange(d, global, isPrefetch ? 1 : 2, slots);
  if (isPrefetch)
    return;
  slots[SharedAddress] = useSharedAddress(d, 1 - global);
  if (!isStore)
    slots[Barrier] = useSharedAddress(d, isTensor ? 2 : 3);
  d.addStep(isStore ? runCopy<true> : runCopy<false>, slots);
}

void decodeBulkCopy(Decoder &d) {
  d.requireArchitecture(90);
  if (d.take("commit_group"))
    d.addStep(runCommit, {});
  else if (d.take("wait_group"))
    d.addStep(runWait, {d.getConstant(d.getImmediate(0)),
                        d.getConstant(d.take("read"))});
  else
    decodeCopy(d);
}

} // namespace gdn::emu
