// The states at the ends of a walk: given at the ends of a sequence, and found
// from the segments' summaries at its cuts.

#ifndef GDN_CONVERSION_GDNTOTILE_DELTARULE_SEGMENTSTATES_H
#define GDN_CONVERSION_GDNTOTILE_DELTARULE_SEGMENTSTATES_H

#include "DeltaRule/Schedule/Walks.h"

namespace gdn::build {

class SegmentStates {
public:
  SegmentStates(Host &host, const Sequences &sequences,
                const DeltaRuleInputs &inputs, const DeltaRuleWalks &walks,
                DeltaRuleOperator op)
      : host(host), sequences(sequences), inputs(inputs), walks(walks),
        segments(walks.getSegments()), op(op) {}

  // On the host.

  /// These launch what `loadState` and `loadGradient` need, if there are cuts.
  /// The second needs the first.
  void findStates();
  void findGradients(Memory dOutput, Memory dFinalState);

  /// These store the summary of each segment that another follows in the
  /// walk's direction, or of each sequence if the op makes no cuts.
  /// `transitions` may be absent.
  void summarize(Memory summaries, Memory transitions) const;
  void summarizeBack(Memory summaries, Memory dOutput,
                     Memory dFinalState) const;

  // In a kernel.

  /// The state before the walk's segment, and its gradient after it.
  Tile loadState(const Walk &walk) const;
  Tile loadGradient(const Walk &walk, Memory dFinalState) const;
  /// Stores one of an op's results, if the sequence ends at `side`.
  void storeAtEnd(const Walk &walk, Side side, Tile state, Memory result) const;

private:
  Memory allocate(int64_t rows, int64_t columns) const;
  void launchSummaries(Side side, llvm::StringRef name, int64_t slices,
                       Segments::Body body) const;
  /// What `memory` holds for `side` of a segment.
  StoredState locate(Memory memory, const Walk &walk, Side side) const;
  /// From `ends` if the sequence ends at `side`, and else from `cuts`. Either
  /// is zero if absent.
  Tile loadAt(const Walk &walk, Side side, Memory ends, Memory cuts = {}) const;

  Host &host;
  const Sequences &sequences;
  const DeltaRuleInputs &inputs;
  const DeltaRuleWalks &walks;
  const Segments &segments;
  mutable DeltaRuleOperator op;
  /// One for each cut: [B, slots, HV, ...].
  Memory cutStates, cutGradients, cutTransitions;
};

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_DELTARULE_SEGMENTSTATES_H
