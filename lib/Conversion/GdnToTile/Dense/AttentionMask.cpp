#include "Dense/AttentionMask.h"

using namespace mlir;
using gdn::tile::Relation;

namespace gdn::build {

/// A position plus a window or chunk then fits in i32.
static constexpr int64_t kMaxKeys = 1'000'000'000;

/// Launches the only kernel that reads `spans`. If they are bad, it gives each
/// row a count so low that its query sees nothing, and the softmax is 0 / 0.
static Memory countRowsAhead(Host &host, Value spans, Index keys) {
  constexpr int64_t kBlock = 128;
  Builder &builder = host.getBuilder();
  Type i32 = builder.getI32Type(), i64 = builder.getI64Type();
  Index count = host.getSize(spans, 0);
  Memory rowsAhead = host.allocate({keys}, i32);

  host.launch({.name = "attention_spans"}, {ceilDiv(keys, kBlock)}, [&] {
    Index first = host.getProgramId(0) * kBlock;
    Tile row = iota(builder, kBlock).to(i64) + first.to(i64);
    Scalar limit = keys.to(i64);
    // Carries the counts, and the last end, which a fault puts past the limit.
    auto visit = [&](Index span, Tiles found) -> Tiles {
      Scalar start = load(host.get(spans), {span, 0}).to(i64);
      Scalar end = load(host.get(spans), {span, 1}).to(i64);
      Scalar ascends = (found[1] <= start) & (start <= end);
      return {select((start <= row) & (row < end), end - row - 1, found[0]),
              select(ascends, end, INT64_MAX)};
    };
    Tiles found = loop(
        count, 1,
        {filled(builder, kBlock, i64, 0), filled(builder, {}, i64, 0)}, visit);
    store(select(found[1] <= limit, found[0], -kMaxKeys), rowsAhead,
          {Range{first, kBlock, keys - first}});
  });
  return rowsAhead;
}

AttentionMask::AttentionMask(Host &host, AttentionOp op) : mask(op.getMask()) {
  Index keys = host.getSize(op.getK(), 1);
  host.require(Relation::AtMost, keys, kMaxKeys,
               host.getName(op.getK()) + " has too many tokens for attention");
  Value spans = op.getSpans();
  if (!spans)
    return;
  host.require(Relation::Equal, host.getSize(op.getQ(), 0), 1,
               host.getName(op.getQ()) + " needs a batch of 1, since " +
                   host.getName(spans) + " names its rows");
  tile::RequireSpansOp::create(host.getBuilder(), host.get(spans).getValue(),
                               keys.getValue());
  rowsAhead = countRowsAhead(host, spans, keys);
  host.declareOwnLength(rowsAhead);
}

Interval AttentionMask::getSeen(Tile position, Scalar length,
                                Tile ahead) const {
  auto like = [&](const Operand &value) {
    return filled(position.getBuilder(), position.getShape(),
                  position.getElementType(), value);
  };
  bool causal = mask.getKind() == MaskKind::Causal;
  Interval seen{like(0), like(length)};
  if (causal)
    seen.end = min(ahead ? position + 1 + ahead : position + 1, length);
  if (int64_t window = std::min(mask.getWindow(), kMaxKeys)) {
    seen.begin = max(position - (window - 1), 0);
    if (!causal)
      seen.end = min(position + window, length);
  }
  if (int64_t chunk = std::min(mask.getChunk(), kMaxKeys)) {
    Tile first = position / chunk * chunk;
    seen = {max(seen.begin, first), min(seen.end, first + chunk)};
  }
  return seen;
}

Interval AttentionMask::getSeenByAny(const Chunk &queries) const {
  const Sequence &sequence = queries.sequence;
  Index last = min(queries.position + queries.size, sequence.length) - 1, ahead;
  if (rowsAhead)
    ahead = load(rowsAhead, {sequence.start + last}).to(last.getElementType());
  return {getSeen(queries.position, sequence.length, {}).begin,
          getSeen(last, sequence.length, ahead).end};
}

Interval AttentionMask::getSeenByEach(const Chunk &queries) const {
  Builder &builder = queries.position.getBuilder();
  Type i32 = builder.getI32Type();
  return getSeen(iota(builder, queries.size) + queries.position.to(i32),
                 queries.sequence.length.to(i32),
                 rowsAhead ? load(rowsAhead, {queries.getRows()}) : Tile());
}

Tile contains(const Interval &seenByEach, Index first, int64_t count) {
  auto [begin, end] = seenByEach;
  Tile key = columns(iota(first.getBuilder(), count) +
                         first.to(begin.getElementType()),
                     begin.getShape()[0]);
  return (rows(begin, count) <= key) & (key < rows(end, count));
}

} // namespace gdn::build
