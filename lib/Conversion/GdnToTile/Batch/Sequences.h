// Where an op's sequences are, whether they come as a batch or packed.

#ifndef GDN_CONVERSION_GDNTOTILE_BATCH_SEQUENCES_H
#define GDN_CONVERSION_GDNTOTILE_BATCH_SEQUENCES_H

#include "Batch/WorkOrder.h"
#include "Builder/Host.h"

namespace gdn::build {

/// Sequence `number` is the `length` rows from `start` in row `batch` of a
/// [B, T, ...] tensor.
struct Sequence {
  Index number, batch, start, length;

  /// Its tokens from `first` to `end`, as far as it has them.
  Sequence trim(Index first, Index end) const {
    first = max(first, 0);
    return {number, batch, start + first, min(end, length) - first};
  }
};

/// The `size` tokens from `position` in a sequence, which may end before them.
struct Chunk {
  Sequence sequence;
  Index position;
  int64_t size;
  /// Set if the launch gave it; see Sequences::getSlot.
  Index slot = {};

  /// How many tokens the sequence has from here on.
  Index getRemaining() const { return sequence.length - position; }
  /// The chunk's subscript in the T dimension.
  Range getRows() const {
    return {sequence.start + position, size, getRemaining()};
  }
  /// The chunk's subscripts in a [B, T, ...] tensor.
  template <typename... Rest>
  llvm::SmallVector<Subscript, 4> at(const Rest &...rest) const {
    return {sequence.batch, getRows(), rest...};
  }
  /// The same in a [B, heads, T, ...] tensor.
  template <typename... Rest>
  llvm::SmallVector<Subscript, 4> inHead(Index head,
                                         const Rest &...rest) const {
    return {sequence.batch, head, getRows(), rest...};
  }
  /// Which of the `size` tokens exist.
  Tile getMask() const;
};

/// Where something is kept for a chunk, if it is.
struct Place {
  Index number;
  Scalar exists;
};

/// A packed row has one span more than sequences: the padding after the last
/// boundary. Kernels never read `cu_seqlens`, but edges that a first kernel has
/// checked. If the check fails, all sequences are empty, the padding is the
/// whole row, and it is filled with NaN instead of zeros.
class Sequences {
public:
  /// Takes B and T from the tensor `tokens`. `boundaries` may be absent.
  /// The first kernel also orders the spans, if `ordersSpans`.
  Sequences(Host &host, mlir::Value tokens, mlir::Value boundaries,
            bool ordersSpans);

  /// Whether these are also the sequences of another op.
  bool describes(mlir::Value tokens, mlir::Value boundaries) const;

  /// Of span `n`, only the tokens from `table[n, column]` to the next entry.
  Sequences trim(Memory table, int64_t column) const {
    Sequences trimmed = *this;
    trimmed.cuts = table;
    trimmed.cutColumn = column;
    return trimmed;
  }

  // On the host.

  bool isPacked() const { return bool(edges); }
  Index getBatchSize() const { return batchSize; }
  Index getTokens() const { return tokens; }
  Index getCount() const { return count; }
  /// The sequences, and the padding if there is any.
  Index getSpanCount() const { return edges ? count + 1 : count; }
  /// The padding and the empty sequences before it stay last.
  const WorkOrder &getOrder() const { return order; }
  /// Each chunk of `size` tokens has a slot of its own below this count. Some
  /// slots of a packed row have no chunk.
  Index getSlotCount(int64_t size) const;
  /// Each chunk of `size` tokens that has at least `least` of them has a place
  /// below this count, which the tokens bound however many sequences there are.
  Index getPlaceCount(int64_t size, int64_t least) const;
  /// For a launch with `copies` of each slot, or of each span if `size` is 0,
  /// that has no work for the empty sequences at the end.
  IdleSpans getIdleSpans(int64_t size, const Operand &copies) const;
  /// Requires a [B, T, ...] tensor to have this B and T.
  void requireSameTokens(mlir::Value tensor) const;
  /// Requires an [N, ...] tensor, which may be absent, to have this N.
  void requireOneEach(mlir::Value tensor) const;

  /// Launches a kernel that runs `body` on every chunk of every span, once for
  /// each of `copies`.
  void launchOverChunks(const KernelOptions &options, int64_t size,
                        int64_t copies,
                        llvm::function_ref<void(Chunk, Index copy)> body) const;
  /// The same for every slot, so a chunk may lie past the end of its span. Only
  /// with `evenIfEmpty` is every empty sequence sure to have one.
  void launchOverSlots(const KernelOptions &options, int64_t size,
                       const Operand &copies,
                       llvm::function_ref<void(Chunk, Index copy)> body,
                       bool evenIfEmpty = false) const;

  // In a kernel.

  Index getSlot(const Chunk &chunk) const;
  /// Shorter chunks have a place too while there are few sequences.
  Place getPlace(const Chunk &chunk, int64_t least) const;
  /// The slot, or the span if `size` is 0, from which on no sequence has
  /// tokens.
  Index getEndOfSlots(int64_t size) const;
  Chunk findChunk(Index slot, int64_t size) const;
  /// Whether `chunk` has tokens, and is no padding.
  Scalar isReal(const Chunk &chunk) const;
  Sequence get(Index number) const;
  /// Runs `real` for a sequence, and `padding` with the value that fills it.
  void dispatch(const Sequence &sequence, llvm::function_ref<void()> real,
                llvm::function_ref<void(Scalar)> padding = nullptr) const;
  /// `tile`, or NaN if the boundaries were bad.
  Tile orNan(Tile tile) const;

private:
  void checkBoundaries();
  /// Returns the first of them.
  Index storeIdleSpans() const;
  void orderSpans(Index end) const;

  Host *host;
  mlir::Value source, boundaries;
  Index batchSize, tokens, count;
  /// For a packed row: [N + 2] i64, [1] f32, and the fields of `tile.idle`.
  Memory edges, fill, idle;
  WorkOrder order;
  /// Absent unless the spans are trimmed.
  Memory cuts;
  int64_t cutColumn = 0;
};

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_BATCH_SEQUENCES_H
