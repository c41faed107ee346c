#include "Batch/Sequences.h"

#include "gdn/Dialect/Tile/IR/IdleSpans.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using gdn::tile::IdleField;
using gdn::tile::Relation;

namespace gdn::build {

Tile Chunk::getMask() const {
  Builder &builder = position.getBuilder();
  return iota(builder, size) <
         min(getRemaining(), size).to(builder.getI32Type());
}

Sequences::Sequences(Host &host, Value tokens, Value boundaries,
                     bool ordersSpans)
    : host(&host), source(tokens), boundaries(boundaries),
      batchSize(host.getSize(tokens, 0)), tokens(host.getSize(tokens, 1)),
      count(batchSize) {
  if (!boundaries) {
    host.declareOwnLength(this->tokens);
    return;
  }
  Index entries = host.getSize(boundaries, 0);
  host.require(Relation::Equal, batchSize, 1,
               host.getName(tokens) + " needs a batch of 1, since " +
                   host.getName(boundaries) + " packs the sequences");
  host.require(Relation::AtMost, 1, entries,
               host.getName(boundaries) + " needs at least one entry");
  tile::RequireBoundariesOp::create(host.getBuilder(),
                                    host.get(boundaries).getValue(),
                                    this->tokens.getValue());
  count = entries - 1;
  if (ordersSpans)
    order = WorkOrder(host, entries);
  checkBoundaries();
}

void Sequences::checkBoundaries() {
  constexpr int64_t kBlock = 1024, kWarps = WorkOrder::kWarps;
  Builder &builder = host->getBuilder();
  Type i64 = builder.getI64Type(), f32 = builder.getF32Type();
  edges = host->allocate({count + 2}, i64);
  edges.getValue().getDefiningOp()->setAttr(tile::kEdgesAttr,
                                            builder.getUnitAttr());
  fill = host->allocate({1}, f32);
  idle = host->allocate({tile::kIdleFields}, i64);

  host->launch({.name = "check_boundaries", .warps = kWarps}, {1}, [&] {
    Memory given = host->get(boundaries);
    Scalar limit = tokens.to(i64);
    auto loadFrom = [&](Index first, Index valid) {
      return load(given, {Range{first, kBlock, valid}}).to(i64);
    };
    auto flag = [&](Tile fault) {
      return select(fault, filled(builder, {}, f32, 1.0), 0.0);
    };

    auto findFaults = [&](Index first, Tiles found) -> Tiles {
      Tile start = loadFrom(first, count - first);
      Tile end = loadFrom(first + 1, count - first);
      return {max(found[0], flag((end < start) | (limit < end)))};
    };
    Tile faults =
        loop(count, kBlock, filled(builder, kBlock, f32, 0.0), findFaults)[0];
    Scalar good =
        equal(maximum(faults), 0.0) & equal(load(given, {0}).to(i64), 0);

    loop(count + 2, kBlock, [&](Index first) {
      Index left = count + 1 - first;
      Tile isGiven = iota(builder, kBlock).to(i64) < left.to(i64);
      Tile checked = select(good, loadFrom(first, left), 0);
      store(select(isGiven, checked, limit), edges,
            {Range{first, kBlock, left + 1}});
    });
    store(select(good, filled(builder, {}, f32, 0.0), double(NAN)), fill,
          {Range{0, tile::kSizeMultiple, 1}});
    Index firstIdle = storeIdleSpans();
    if (order)
      orderSpans(firstIdle);
  });
}

void Sequences::orderSpans(Index end) const {
  auto loadLengths = [&](const Range &spans) {
    Range next{spans.offset + 1, spans.size, spans.valid};
    return load(edges, {next}) - load(edges, {spans});
  };
  loop(getSpanCount(), WorkOrder::kWindow,
       [&](Index first) { order.sort(first, end, loadLengths); });
}

/// Bisects for the first checked boundary that equals the last.
Index Sequences::storeIdleSpans() const {
  Builder &builder = host->getBuilder();
  Type i64 = builder.getI64Type();
  Scalar row = load(edges, {count});
  auto bisect = [&](Index, Tiles ends) -> Tiles {
    Index middle = (ends[0] + ends[1]) >> 1;
    Scalar early = load(edges, {middle}) < row;
    return {select(early, middle + 1, ends[0]), select(early, ends[1], middle)};
  };
  Scalar steps = 64 - countLeadingZeros(count.to(i64));
  Index first = loop(steps.to(builder.getIndexType()), 1,
                     {index(builder, 0), count}, bisect)[0];
  auto put = [&](IdleField field, Scalar value) {
    store(value.to(i64), idle, {Range{int64_t(field), tile::kSizeMultiple, 1}});
  };
  put(IdleField::First, first);
  put(IdleField::Count, count - first);
  put(IdleField::Row, row);
  put(IdleField::End, tokens);
  return first;
}

IdleSpans Sequences::getIdleSpans(int64_t size, const Operand &copies) const {
  if (!edges)
    return {};
  // Beyond the slots that the tokens need: enough to fill a GPU several times.
  constexpr int64_t kSpareBlocks = 1024, kLeastSpans = 16;
  Index spans =
      kSpareBlocks / max(index(host->getBuilder(), copies), 1) + kLeastSpans;
  return {idle, size, size == 0 ? spans : tokens / size + spans};
}

Index Sequences::getEndOfSlots(int64_t size) const {
  if (!edges)
    return size == 0 ? count : batchSize * ((tokens + (size - 1)) / size);
  auto get = [&](IdleField field) {
    return load(idle, {int64_t(field)}).to(count.getElementType());
  };
  Index first = get(IdleField::First);
  return size == 0 ? first : first + get(IdleField::Row) / size;
}

Index Sequences::getPlaceCount(int64_t size, int64_t least) const {
  return min(getSlotCount(size), batchSize * (tokens / least));
}

Place Sequences::getPlace(const Chunk &chunk, int64_t least) const {
  // A batch has room either for all its chunks or for none.
  if (!edges)
    return {getSlot(chunk), least <= tokens};
  Scalar bySlot = tokens / chunk.size + getSpanCount() <= tokens / least;
  return {select(bySlot, getSlot(chunk),
                 (chunk.sequence.start + chunk.position) / least),
          bySlot | (least <= chunk.getRemaining())};
}

bool Sequences::describes(Value otherTokens, Value otherBoundaries) const {
  auto hasSize = [&](unsigned dim, Index size) {
    Value other = host->getSize(otherTokens, dim).getValue();
    return isEqualConstantIntOrValue(other, size.getValue());
  };
  return boundaries == otherBoundaries && hasSize(0, batchSize) &&
         hasSize(1, tokens);
}

void Sequences::requireSameTokens(Value tensor) const {
  std::string name = host->getName(tensor), model = host->getName(source);
  host->require(Relation::Equal, host->getSize(tensor, 0), batchSize,
                name + " needs the same batch size as " + model);
  host->require(Relation::Equal, host->getSize(tensor, 1), tokens,
                name + " needs as many tokens as " + model);
}

void Sequences::requireOneEach(Value tensor) const {
  if (tensor)
    host->require(Relation::Equal, host->getSize(tensor, 0), count,
                  host->getName(tensor) +
                      " needs one state for each sequence of " +
                      host->getName(boundaries ? boundaries : source));
}

Index Sequences::getSlotCount(int64_t size) const {
  return edges ? tokens / size + getSpanCount()
               : batchSize * ceilDiv(tokens, size);
}

Index Sequences::getSlot(const Chunk &chunk) const {
  if (chunk.slot)
    return chunk.slot;
  const Sequence &sequence = chunk.sequence;
  // A launch numbers the slots from where a sequence starts untrimmed.
  Index start = sequence.start;
  if (cuts)
    start = start -
            load(cuts, {sequence.number, cutColumn}).to(start.getElementType());
  Index first =
      edges ? start / chunk.size + sequence.number
            : sequence.number * ((tokens + (chunk.size - 1)) / chunk.size);
  return first + chunk.position / chunk.size;
}

Chunk Sequences::findChunk(Index slot, int64_t size) const {
  Builder &builder = host->getBuilder();
  if (!edges) {
    Index pieces = (tokens + (size - 1)) / size;
    return {get(slot / pieces), slot % pieces * size, size, slot};
  }
  auto found = tile::FindPieceOp::create(builder, edges.getValue(),
                                         slot.getValue(), size);
  return {get({builder, found.getSpan()}),
          Index(builder, found.getPiece()) * size, size, slot};
}

Scalar Sequences::isReal(const Chunk &chunk) const {
  return (chunk.sequence.number < count) & (0 < chunk.getRemaining());
}

void Sequences::launchOverSlots(const KernelOptions &options, int64_t size,
                                const Operand &copies,
                                function_ref<void(Chunk, Index)> body,
                                bool evenIfEmpty) const {
  if (!edges) {
    Index pieces = ceilDiv(evenIfEmpty ? max(tokens, 1) : tokens, size);
    host->launch(options, {copies, pieces, batchSize}, [&] {
      Index piece = host->getProgramId(1), number = host->getProgramId(2);
      body({get(number), piece * size, size, number * pieces + piece},
           host->getProgramId(0));
    });
    return;
  }
  auto program = [&] {
    Chunk chunk = findChunk(host->getProgramId(2), size);
    body(chunk, host->getProgramId(0));
  };
  host->launch(options, {copies, 1, getSlotCount(size)}, program,
               evenIfEmpty ? IdleSpans() : getIdleSpans(size, copies));
}

void Sequences::launchOverChunks(const KernelOptions &options, int64_t size,
                                 int64_t copies,
                                 function_ref<void(Chunk, Index)> body) const {
  launchOverSlots(options, size, copies, [&](Chunk chunk, Index copy) {
    when(0 < chunk.getRemaining(), [&] { body(chunk, copy); });
  });
}

Sequence Sequences::get(Index number) const {
  Builder &builder = host->getBuilder();
  Sequence whole{number, number, index(builder, 0), tokens};
  if (edges) {
    auto span =
        tile::SpanOp::create(builder, edges.getValue(), number.getValue());
    whole = {number, whole.start, Index(builder, span.getStart()),
             Index(builder, span.getLength())};
  }
  auto getCut = [&](int64_t column) {
    return load(cuts, {number, column}).to(builder.getIndexType());
  };
  if (!cuts)
    return whole;
  Index first = getCut(cutColumn);
  return whole.trim(first, getCut(cutColumn + 1));
}

void Sequences::dispatch(const Sequence &sequence, function_ref<void()> real,
                         function_ref<void(Scalar)> padding) const {
  if (!edges)
    real();
  else if (!padding)
    when(sequence.number < count, real);
  else
    when(sequence.number < count, real, [&] { padding(load(fill, {0})); });
}

Tile Sequences::orNan(Tile tile) const {
  if (!edges)
    return tile;
  Scalar value = load(fill, {0});
  return select(isNan(value), value, tile);
}

} // namespace gdn::build
