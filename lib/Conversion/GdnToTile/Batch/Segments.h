// Where the delta rule cuts sequences, so that their parts run in parallel.

#ifndef GDN_CONVERSION_GDNTOTILE_BATCH_SEGMENTS_H
#define GDN_CONVERSION_GDNTOTILE_BATCH_SEGMENTS_H

#include "Batch/Sequences.h"
#include "Batch/WorkOrder.h"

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
class Segments {
public:
  /// A segment is the work of `programs` programs.
  Segments(Host &host, const Sequences &sequences, Operator op,
           int64_t programs, bool mayCut, bool evenIfEmpty);

  /// Whether any sequence may be cut. If not, each is one segment.
  explicit operator bool() const { return unit != 0; }

  // On the host.

  /// `count`, or zero if the call is too short for any cut.
  Index unlessShort(const Operand &count) const { return count * hasRoom; }
  /// In each row of the batch.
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

  // In a kernel.

  Scalar isCut(const Sequence &sequence) const;
  /// Of a sequence that is cut. Their slots follow that of the first.
  Index countCuts(const Sequence &sequence) const;
  Index getFirstSlot(const Sequence &sequence) const;
  Index getSlot(const Segment &segment, Side side) const;

private:
  void chooseLength(Operator op, int64_t programs);
  /// The segment that begins with `chunk`, and whether one does.
  std::pair<Segment, Scalar> findSegment(const Chunk &chunk) const;
  void launchCopies(const KernelOptions &options, const Operand &copies,
                    int64_t slices, Body body) const;
  /// Those of a launch with `copies` of each slot, or of each span.
  IdleSpans getIdleSpans(const Operand &copies) const;

  Host &host;
  const Sequences &sequences;
  bool evenIfEmpty;
  /// Cuts lie at multiples of `length`, which is a multiple of `unit`. For
  /// `det` the two are equal.
  int64_t unit = 0;
  Index length;
  /// 1 if a row is longer than two segments, and else 0.
  Index hasRoom;
  /// Of the slots if there may be cuts, and else of the spans.
  WorkOrder order;
};

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_BATCH_SEGMENTS_H
