#include "Sums/ChunkSum.h"

using namespace mlir;

namespace gdn::build {

static bool takesLimbs(Memory result) {
  return result.getElementType().isInteger();
}

/// [C] or [C, n].
static ArrayRef<int64_t> getShapeOfTotals(Memory result) {
  return result.getShape().drop_front(takesLimbs(result) ? 1 : 0);
}

static int64_t getTermCount(Memory result) {
  return llvm::product_of(getShapeOfTotals(result).drop_front());
}

std::unique_ptr<ChunkSum> ChunkSum::create(Request request) {
  llvm::erase_if(request.results, [](Memory result) { return !result; });
  if (request.results.empty())
    return nullptr;
  return request.op.getDeterminism().getMode() == Mode::Det
             ? createExact(request)
             : createAtomic(request);
}

ChunkSum::ChunkSum(const Request &request)
    : host(request.host), sequences(request.sequences),
      chunkSize(request.chunkSize),
      columnCount(getShapeOfTotals(request.results[0])[0]), name(request.name),
      results(request.results) {
  for (Memory result : results)
    rowCount += getTermCount(result);
  Operator op = request.op;
  mode = op.getDeterminism().getMode();
  ScheduleAttr schedule = op.getScheduleAttr();
  sliceSize = std::min(getTileSize(schedule.getKind(), columnCount),
                       getFamily(schedule).sumColumns);
}

int64_t ChunkSum::getFirstRow(Memory result) const {
  int64_t row = 0;
  for (Memory earlier : results) {
    if (earlier.getValue() == result.getValue())
      return row;
    row += getTermCount(earlier);
  }
  llvm_unreachable("not one of the results");
}

void ChunkSum::addLeaf(const Chunk &chunk, Tile leaf, Memory result,
                       const Range &columns, int64_t term) const {
  addToRow(chunk, leaf, getFirstRow(result) + term, columns);
}

int64_t ChunkSum::getSliceCount() const {
  return llvm::divideCeilSigned(columnCount, sliceSize);
}

void ChunkSum::launchOverRows(StringRef suffix,
                              function_ref<void(Index, const Range &)> body,
                              const Operand &copies) const {
  host.launch(
      {(name + suffix).str(), mode}, {getSliceCount(), rowCount, copies}, [&] {
        Index first = host.getProgramId(0) * sliceSize;
        body(host.getProgramId(1), {first, sliceSize, columnCount - first});
      });
}

Tile ChunkSum::getEmptyTotals() const {
  Builder &builder = host.getBuilder();
  return sequences.orNan(filled(builder, sliceSize, builder.getF32Type(), 0.0));
}

void ChunkSum::storeTotals(Index row, const Range &columns,
                           function_ref<Tile(Type)> getRounded,
                           function_ref<Tiles()> getLimbs) const {
  // Outside the branches the results share the work, and limbs die sooner.
  Tiles rounded = llvm::map_to_vector(results, [&](Memory result) {
    return takesLimbs(result) ? Tile() : getRounded(result.getElementType());
  });
  for (auto [result, totals] : llvm::zip_equal(results, rounded)) {
    Index term = row - getFirstRow(result);
    when((0 <= term) & (term < getTermCount(result)), [&] {
      size_t rank = result.getShape().size();
      if (totals)
        return store(totals, result,
                     ArrayRef<Subscript>({columns, term}).take_front(rank));
      Tiles limbs = getLimbs();
      for (int64_t k = 0; k < kLimbCount; ++k)
        store(limbs[k], result,
              ArrayRef<Subscript>({k, columns, term}).take_front(rank));
    });
  }
}

} // namespace gdn::build
