// Where the delta rule cuts sequences, so that their parts run in parallel.

#ifndef GDN_CONVERSION_GDNTOTILE_BATCH_SEGMENTS_H
#define GDN_CONVERSION_GDNTOTILE_BATCH_SEGMENTS_H

#include "Batch/Sequences.h"

namespace gdn::build {

enum class Side : uint8_t { Before, After };

/// The tokens of a sequence from position `begin` to `end`.
struct Segment {
  Sequence sequence;
  Index begin, end;

  /// Whether the sequence ends on this side of the segment, or goes on.
  Scalar endsAt(Side side) const {
    return side == Side::Before ? equal(begin, 0) : equal(end, sequence.length);
  }
  Scalar isCutAt(Side side) const {
    return side == Side::Before ? 0 < begin : end < sequence.length;
  }
};

/// A sequence is cut from its first token, unless that would give at most two
/// segments: those need no transition, so one walk through both has their bits.
///
/// The segment before a cut is full. Its first row, divided by its length, thus
/// gives the cut a slot of its own, however many sequences the row holds.
///
/// An op without segments may still be cut into *pieces*, if a call has too few
/// sequences for the processors. They differ from segments in that a serial
/// walk must find the states at the cuts, and so they change no bit.
class Segments {
public:
  /// A segment is the work of `programs` programs. Pieces are to fill so many
  /// `processors`, which may be 0.
  Segments(Host &host, const Sequences &sequences, Operator op,
           int64_t programs, bool mayCut, bool evenIfEmpty, int64_t processors);

  /// Whether `op` would use Sequences::getOrder.
  static bool needsOrderedSpans(Operator op);

  /// Whether any sequence may be cut. If not, each is one segment.
  explicit operator bool() const { return bool(length); }
  bool arePieces() const { return bool(pieces); }

  // On the host.

  /// 1 if the call has at most `most` sequences, and rows that are long enough
  /// to be worth a further launch. Otherwise 0.
  Index hasFewLongOnes(int64_t most) const;
  /// `count`, or zero if the call has no cut.
  Index unlessShort(const Operand &count) const { return count * hasRoom; }
  /// The slots come in rows: those of the batch, or for pieces the sequences.
  Index getRowCount() const;
  Index getSlotCount() const;

  /// Launches a kernel that runs `body` on every segment of every span, for
  /// each of `heads` and `slices`. It leaves out empty ones, unless
  /// `evenIfEmpty`.
  using Body =
      llvm::function_ref<void(const Segment &, Index head, Index slice)>;
  void launch(const KernelOptions &options, int64_t heads, int64_t slices,
              Body body) const;
  /// The same for the segments that are cut at `side`.
  void launchAtCuts(Side side, const KernelOptions &options, int64_t heads,
                    int64_t slices, Body body) const;
  /// The same for whole spans.
  void launchUncut(const KernelOptions &options, const Operand &heads,
                   int64_t slices, Body body) const;

  // In a kernel.

  Scalar isCut(const Sequence &sequence) const;
  Index getRow(const Sequence &sequence) const {
    return pieces ? sequence.number : sequence.batch;
  }
  /// Of a sequence that is cut. Their slots follow that of the first.
  Index countCuts(const Sequence &sequence) const;
  Index getFirstSlot(const Sequence &sequence) const;
  /// Segment `number` of a sequence that is cut.
  Segment get(const Sequence &sequence, Index number) const;
  Index getSlot(const Segment &segment, Side side) const;

private:
  void chooseLength(Operator op, int64_t programs);
  void choosePieces(int64_t most);
  void orderSlots();
  /// The segment that begins at `begin`, and whether one does.
  std::pair<Segment, Scalar> findSegment(const Sequence &sequence,
                                         Index begin) const;
  void launchPieces(const KernelOptions &options, int64_t heads, int64_t slices,
                    Body body) const;
  void launchCopies(const KernelOptions &options, const Operand &copies,
                    int64_t slices, Body body) const;
  /// Those of a launch with `copies` of each slot, or of each span.
  IdleSpans getIdleSpans(const Operand &copies) const;

  Host &host;
  const Sequences &sequences;
  bool evenIfEmpty;
  /// Cuts lie at multiples of `length`. For segments that is a multiple of
  /// `unit`, and for `det` the two are equal.
  int64_t unit = 0;
  Index length;
  /// The most pieces that a sequence has, and their length in steps.
  Index pieces, steps;
  /// 1 if a row may have a cut, and else 0.
  Index hasRoom;
  /// Of the slots if there are segments, and else of the spans.
  WorkOrder order;
};

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_BATCH_SEGMENTS_H
