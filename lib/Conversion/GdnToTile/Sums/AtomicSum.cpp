// The sum of `nondet`. A leaf is added to an f32 total as soon as it is made,
// so the workspace does not grow with the batch.

#include "Sums/ChunkSum.h"
#include "Sums/Limbs.h"

using namespace mlir;

namespace gdn::build {
namespace {

class AtomicSum : public ChunkSum {
public:
  explicit AtomicSum(const Request &request)
      : ChunkSum(request),
        totals(host.allocate({rowCount, columnCount},
                             host.getBuilder().getF32Type())) {
    launchOverRows("_clear", [&](Index row, const Range &columns) {
      store(getEmptyTotals(), totals, {row, columns});
    });
  }

  void finish() const override {
    launchOverRows("_round", [&](Index row, const Range &columns) {
      Tile total = load(totals, {row, columns});
      storeTotals(
          row, columns, [&](Type) { return total; },
          [&] { return splitIntoLimbs(total); });
    });
  }

private:
  void addToRow(const Chunk &, Tile leaf, int64_t row,
                const Range &columns) const override {
    atomicAdd(leaf, totals, {row, columns});
  }

  Memory totals;
};

} // namespace

std::unique_ptr<ChunkSum> ChunkSum::createAtomic(const Request &request) {
  return std::make_unique<AtomicSum>(request);
}

} // namespace gdn::build
