// The sum of `det`. Leaves are stored, and then added as integers with no
// rounding, so a total depends on the set of sequences alone: not on their
// order, nor on how they are batched or packed.

#include "Builder/Tags.h"
#include "Sums/ChunkSum.h"
#include "Sums/Limbs.h"

using namespace mlir;

namespace gdn::build {
namespace {

/// A GPU splits the slots into parts until it has about this many programs.
/// One thread adds up the parts, so their number has a limit too.
constexpr int64_t kWantedPrograms = 2048, kMaxParts = 32;
/// The limbs of a part take the bytes of 22 leaves, so a short call has fewer.
constexpr int64_t kLeastSlotsOfPart = 16;
/// In a call of many sequences, the leaf of fewer tokens is found again and not
/// kept, or it would outweigh them.
constexpr int64_t kLeastTokensOfLeaf = 32;

class ExactSum : public ChunkSum {
public:
  explicit ExactSum(const Request &request)
      : ChunkSum(request), findAgain(request.findAgain),
        leastTokens(findAgain ? kLeastTokensOfLeaf : 1) {
    Index slots = sequences.getSlotCount(chunkSize);
    int64_t most = std::clamp<int64_t>(
        kWantedPrograms / (getSliceCount() * rowCount), 1, kMaxParts);
    Family family = getFamily(Operator(request.op).getScheduleAttr());
    partCount = !family.hasWarps || most == 1
                    ? index(host.getBuilder(), 1)
                    : min(max(slots / kLeastSlotsOfPart, 1), most);
    leaves = host.allocate({sequences.getPlaceCount(chunkSize, leastTokens),
                            rowCount, columnCount},
                           host.getBuilder().getF32Type());
  }

  void finish() const override {
    Memory parts = addLeaves();
    launchOverRows("_round", [&](Index row, const Range &columns) {
      auto addPart = [&](Index part, Tiles total) {
        for (int64_t k = 0; k < kLimbCount; ++k)
          total[k] = total[k] + load(parts, {part, k, row, columns});
        return total;
      };
      Builder &builder = host.getBuilder();
      Tile zero = filled(builder, columns.size, builder.getI64Type(), 0);
      Tiles total = loop(partCount, 1, Tiles(kLimbCount, zero), addPart);
      storeTotals(
          row, columns,
          [&](Type element) { return roundLimbs(total, element); },
          [&] { return total; });
    });
  }

private:
  void addToRow(const Chunk &chunk, Tile leaf, int64_t row,
                const Range &columns) const override {
    assert(chunk.size == chunkSize && "the slots are those of another size");
    auto [place, isKept] = sequences.getPlace(chunk, leastTokens);
    store(leaf, leaves, {place, row, onlyIf(isKept, columns)});
  }

  /// Zeros for a slot with no chunk.
  Tile getLeaf(Index slot, Index row, const Range &columns) const {
    Chunk chunk = sequences.findChunk(slot, chunkSize);
    auto [place, isKept] = sequences.getPlace(chunk, leastTokens);
    Scalar isReal = sequences.isReal(chunk);
    Tile leaf = load(leaves, {place, row, onlyIf(isReal & isKept, columns)});
    if (!findAgain)
      return leaf;
    Builder &builder = host.getBuilder();
    // A batch's sequences are then all short, and no sum may seem to see the
    // slot.
    if (!sequences.isPacked())
      chunk.position = index(builder, 0);
    Index times = select(isKept, 0, select(isReal, index(builder, 1), 0));
    return loop(times, 1, leaf, [&](Index, Tiles) -> Tiles {
      AgainScope scope(builder, /*always=*/true);
      Tiles all = findAgain(chunk, host.getProgramId(0), columns.size);
      Tile wanted = all[0];
      for (int64_t other = 1; other < rowCount; ++other)
        wanted = select(equal(row, other), all[other], wanted);
      return {wanted};
    })[0];
  }

  /// Gives the limbs of each part of the slots.
  Memory addLeaves() const {
    Memory parts = host.allocate({partCount, kLimbCount, rowCount, columnCount},
                                 host.getBuilder().getI64Type());
    auto addPart = [&](Index row, const Range &columns) {
      Index part = host.getProgramId(2);
      auto addLeaf = [&](Index turn, Tiles total) {
        Tile leaf = getLeaf(turn * partCount + part, row, columns);
        return addLimbs(std::move(total), splitIntoLimbs(leaf));
      };
      Tiles start = splitIntoLimbs(getEmptyTotals());
      Index slots = sequences.getEndOfSlots(chunkSize) - part;
      Tiles total =
          loop((slots + partCount - 1) / partCount, 1, start, addLeaf);
      for (int64_t k = 0; k < kLimbCount; ++k)
        store(total[k], parts, {part, k, row, columns});
    };
    launchOverRows("_add", addPart, partCount);
    return parts;
  }

  LeafSource findAgain;
  int64_t leastTokens;
  Index partCount;
  /// [places, rows, columns] f32.
  Memory leaves;
};

} // namespace

std::unique_ptr<ChunkSum> ChunkSum::createExact(const Request &request) {
  return std::make_unique<ExactSum>(request);
}

} // namespace gdn::build
