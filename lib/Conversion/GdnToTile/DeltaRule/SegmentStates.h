// The states at the ends of a walk: given at the ends of a sequence, and found
// at its cuts. Between segments they come from summaries. Between pieces they
// come from the relay, a serial walk that does nothing but carry them.

#ifndef GDN_CONVERSION_GDNTOTILE_DELTARULE_SEGMENTSTATES_H
#define GDN_CONVERSION_GDNTOTILE_DELTARULE_SEGMENTSTATES_H

#include "DeltaRule/Schedule/Walks.h"

namespace gdn::build {

class SegmentStates {
public:
  SegmentStates(const DeltaRuleInputs &inputs, const DeltaRuleWalks &walks)
      : host(inputs.host), sequences(inputs.sequences), inputs(inputs),
        walks(walks), segments(walks.getSegments()), op(inputs.op) {}

  // On the host.

  /// Launches what `loadState` needs, if there are cuts. With `dOutput`, also
  /// what `loadGradient` needs.
  void findStates(Memory dOutput = {}, Memory dFinalState = {});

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
  /// A [height, K] matrix for each cut and value head. A pool gets one more,
  /// for a copy of its state.
  Memory allocate(int64_t height) const;
  void relay(Memory states, Memory gradients, Memory dOutput,
             Memory dFinalState) const;
  /// These carry a state, or its gradient, through the walk's segment.
  Tile carry(const Walk &walk, Tile state) const;
  Tile carryBack(const Walk &walk, Tile dState, Memory dOutput) const;
  void launchSummaries(Side side, llvm::StringRef name, int64_t slices,
                       Segments::Body body) const;
  /// The state before the walk's sequence.
  StoredMatrix locateFirst(const Walk &walk) const;
  /// What `memory` holds for `side` of a segment.
  StoredMatrix locate(Memory memory, const Walk &walk, Side side) const;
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
  Memory cutStates, cutGradients;
};

/// Turns the summaries in `cuts` into the states there, in place. Both buffers
/// are [B, slots, HV, ...]. A segment's transition is at the cut after it, and
/// its summary at the cut where its walk ends.
void foldCuts(Host &host, const Sequences &sequences, const Segments &segments,
              DeltaRuleOperator op, Memory transitions, Memory cuts,
              bool reverse);

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_DELTARULE_SEGMENTSTATES_H
