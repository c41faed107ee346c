// Softmax attention. A program takes a chunk of one head's queries, and walks
// the tiles of keys that any of them sees.

#include "Algorithms.h"
#include "Dense/AttentionMask.h"

#include <cmath>

using namespace mlir;
using gdn::tile::Relation;

namespace gdn::build {
namespace {

/// The widest head that one tile holds. Wider values are shared out over
/// programs, and wider keys are multiplied in steps of `kKeyStep` columns.
constexpr int64_t kMaxWidth = 256, kKeyStep = 64;

/// The softmax of the keys so far, not yet divided. For each query:
///
///   peak = max(score)   total = sum(exp(score - peak))
///                       mixed = sum(exp(score - peak) * v)
struct OnlineSoftmax {
  Tile peak, total, mixed;

  /// The maximum of nothing, and the score whose weight is zero.
  static constexpr double kNone = -double(INFINITY);

  static OnlineSoftmax start(Builder &builder, int64_t queries, int64_t width) {
    Type f32 = builder.getF32Type();
    return {filled(builder, queries, f32, kNone),
            filled(builder, queries, f32, 0.0),
            filled(builder, {queries, width}, f32, 0.0)};
  }
  static OnlineSoftmax unpack(const Tiles &tiles) {
    return {tiles[0], tiles[1], tiles[2]};
  }
  Tiles pack() const { return {peak, total, mixed}; }

  /// A query that sees none of these keys keeps its bits.
  OnlineSoftmax add(Tile scores, Tile seen, Tile v) const {
    scores = select(seen, scores, kNone);
    Tile newPeak = max(peak, maximum(scores));
    Tile shift = select(equal(newPeak, kNone), 0.0, newPeak);
    Tile kept = exp(peak - shift);
    Tile weights = exp(scores - rows(shift, scores.getShape()[1]));
    // The top of f16's range leaves room for many small weights beside a large
    // one. The factor cancels in the division.
    if (v.getElementType().isF16())
      weights = weights * 0x1p15;
    return {newPeak, total * kept + sum(weights),
            dot(weights.to(v.getElementType()), v, scaleRows(mixed, kept))};
  }

  Tile finish() const { return scaleRows(mixed, 1.0 / total); }
};

class AttentionBuilder {
public:
  AttentionBuilder(Host &host, const Sequences &sequences, AttentionOp op)
      : host(host), builder(host.getBuilder()), sequences(sequences), op(op),
        schedule(op.getScheduleAttr()), keyCount(requireKeys()), mask(host, op),
        isSimd(!getFamily(schedule).hasWarps),
        operandType(isSimd ? builder.getF32Type()
                           : op.getQ().getType().getElementType()) {}

  void build() {
    Memory output = host.allocateResult(
        op.getOutput(), {sequences.getBatchSize(), sequences.getTokens()});
    int64_t width = getWidth(op.getValueSize());
    int64_t slices = llvm::divideCeilSigned(op.getValueSize(), width);

    auto body = [&](Chunk queries, Index copy) {
      Index head = copy / slices, first = copy % slices * width;
      Range values{first, width, op.getValueSize() - first};
      auto put = [&](Tile result) {
        store(result, output, queries.at(head, values));
      };
      sequences.dispatch(
          queries.sequence, [&] { put(attend(queries, head, values)); }, put);
    };
    // A warp owns 16 queries. Mirrored, a CPU's vectors run along the queries,
    // so no maximum or sum crosses lanes and only q is transposed.
    sequences.launchOverChunks({.name = "attention",
                                .mode = op.getDeterminism().getMode(),
                                .warps = schedule.getChunk() / 16,
                                .stages = schedule.getStages(),
                                .mirror = isSimd},
                               schedule.getChunk(), op.getHeads() * slices,
                               body);
  }

private:
  /// Returns S, or nothing for a packed row.
  Index requireKeys() {
    if (op.getCuSeqlens()) {
      sequences.requireSameTokens(op.getK());
      sequences.requireSameTokens(op.getV());
      return {};
    }
    Sequences keys(host, op.getK(), {}, /*ordersSpans=*/false);
    keys.requireSameTokens(op.getV());
    std::string q = host.getName(op.getQ()), k = host.getName(op.getK());
    host.require(Relation::Equal, keys.getBatchSize(), sequences.getBatchSize(),
                 k + " needs the same batch size as " + q);
    host.require(Relation::AtMost, sequences.getTokens(), keys.getTokens(),
                 q + " cannot have more tokens than " + k);
    return keys.getTokens();
  }

  int64_t getWidth(int64_t size) {
    return std::min(getTileSize(schedule.getKind(), size), kMaxWidth);
  }

  /// The queries as the last positions of the keys' sequence.
  Chunk alignWithKeys(Chunk queries) {
    if (keyCount) {
      queries.position =
          queries.position + (keyCount - queries.sequence.length);
      queries.sequence.length = keyCount;
    }
    return queries;
  }

  Tile loadHead(Value tensor, const Chunk &chunk, Index head,
                const Range &columns) {
    return load(host.get(tensor), chunk.at(head, columns)).to(operandType);
  }

  Tile attend(const Chunk &queries, Index head, const Range &values) {
    int64_t size = schedule.getSlice(), keySize = op.getKeySize();
    Index keyHead = head / (op.getHeads() / op.getKeyHeads());
    Scalar scale = op.getScale() ? host.get(op.getScale())
                                 : filled(builder, {}, builder.getF32Type(),
                                          1 / std::sqrt(double(keySize)));

    Range whole{0, getWidth(keySize), keySize};
    Tile q = keySize <= kMaxWidth ? loadHead(op.getQ(), queries, head, whole)
                                  : Tile();
    auto multiply = [&](const Chunk &keys) {
      if (q)
        return dot(q, loadHead(op.getK(), keys, keyHead, whole).t());
      auto addProducts = [&](Index first, Tiles sums) -> Tiles {
        Range part{first, kKeyStep, keySize - first};
        Tile lhs = loadHead(op.getQ(), queries, head, part);
        return {
            dot(lhs, loadHead(op.getK(), keys, keyHead, part).t(), sums[0])};
      };
      return loop(
          index(builder, keySize), kKeyStep,
          filled(builder, {queries.size, size}, builder.getF32Type(), 0.0),
          addProducts)[0];
    };

    Chunk aligned = alignWithKeys(queries);
    Interval any = mask.getSeenByAny(aligned);
    Interval each = mask.getSeenByEach(aligned);
    auto step = [&](Index position, Tiles state) {
      Chunk keys{aligned.sequence, position, size};
      Tile scores = multiply(keys) * scale;
      Tile v = loadHead(op.getV(), keys, keyHead, values);
      return OnlineSoftmax::unpack(state)
          .add(scores, contains(each, position, size), v)
          .pack();
    };
    // Tiles of keys are cut from the sequence's start, so a query's bits do not
    // depend on which other queries come with it.
    Tiles state = loop(
        any.begin / size * size, any.end, size,
        OnlineSoftmax::start(builder, queries.size, values.size).pack(), step);
    return OnlineSoftmax::unpack(state).finish();
  }

  Host &host;
  Builder &builder;
  const Sequences &sequences;
  AttentionOp op;
  ScheduleAttr schedule;
  Index keyCount;
  AttentionMask mask;
  bool isSimd;
  /// A CPU gains nothing from narrow operands.
  Type operandType;
};

} // namespace

void lower(Host &host, const Sequences &sequences, AttentionOp op) {
  AttentionBuilder(host, sequences, op).build();
}

} // namespace gdn::build
