// The serial walks over a segment's chunks, and where their factors come from.
//
// A CPU has few cores, so a walk computes each chunk's factors as it goes. The
// `mma` schedule first computes those of all chunks in parallel ("prepare"),
// which leaves five products in each step. Under `wgmma`, other warps of the
// same block compute them a chunk ahead. Only the walks that just
// carry a state would wait for those, and take prepared factors there too.

#ifndef GDN_CONVERSION_GDNTOTILE_DELTARULE_SCHEDULE_WALKS_H
#define GDN_CONVERSION_GDNTOTILE_DELTARULE_SCHEDULE_WALKS_H

#include "Batch/Segments.h"
#include "DeltaRule/Schedule/DecayedKeys.h"

namespace gdn::build {

/// One program's share. The rows of a state are independent, so it takes a
/// slice of them.
struct Walk {
  Segment segment;
  Index head;
  Range slice;
};

/// What a kernel does with each walk, and with each chunk of the padding, which
/// comes with the value that fills it.
struct Route {
  std::function<void(const Walk &)> body;
  std::function<void(const Walk &, const Chunk &, Scalar)> padding = nullptr;
};

/// For a kernel whose products have `rows` rows.
KernelOptions getWalkOptions(const DeltaRuleInputs &inputs,
                             llvm::StringRef name, int64_t rows);

/// A step of the forward walk, for a kernel without roles that has the keys and
/// the activated gates at hand. They are zero after the first `tokens`.
Step makeStep(const DeltaRuleInputs &inputs, const Keys &keys,
              const Gates &gates, Index tokens);
/// Tells a CPU that only the columns of the first `tokens` of `x` matter.
Tile keepFirst(const DeltaRuleInputs &inputs, Tile x, Index tokens);

class DeltaRuleWalks {
public:
  /// It has no defaults, so that each op must state all of it.
  struct Purpose {
    Purpose(bool backward, bool mayCut, bool givesStates)
        : backward(backward), mayCut(mayCut), givesStates(givesStates) {}
    /// An op that `givesStates`, or their gradients, walks empty sequences too.
    bool backward, mayCut, givesStates;
  };

  /// Launches what the walks need first.
  DeltaRuleWalks(const DeltaRuleInputs &inputs, Purpose purpose);

  /// These walks on prepared factors, to find the states at the cuts, or the
  /// summaries of an op that makes none. It launches what they need first.
  DeltaRuleWalks lighten() const;

  const Segments &getSegments() const { return segments; }

  Precisions getPrecisions() const;

  KernelOptions getOptions(llvm::StringRef name, int64_t rows) const {
    return getWalkOptions(inputs, name, rows);
  }

  /// Runs `body` for every segment, value head and slice, and `padding` for
  /// each chunk of the padding, with the value that fills it.
  void launch(llvm::StringRef name, llvm::function_ref<void(const Walk &)> body,
              llvm::function_ref<void(const Walk &, const Chunk &, Scalar)>
                  padding = nullptr) const;
  /// The same for independent routes, whose programs run side by side.
  void launch(llvm::StringRef name, llvm::ArrayRef<Route> routes) const;
  /// The same through whole sequences, on slices of half the size. It runs only
  /// if `isWanted` is 1, and not 0.
  void launchSplit(llvm::StringRef name, llvm::ArrayRef<Route> routes,
                   Index isWanted) const;

  // In a kernel.

  /// Beta, and the decays.
  std::pair<Tile, Decays> getGates(const Chunk &chunk, Index head) const;
  RowScales getScales(const Keys &keys) const;
  /// Prepared factors ignore `factorizer`.
  Step getStep(const Chunk &chunk, Index head,
               Factorizer factorizer = factorize) const;

  /// These carry a state, or its `parts`, through every chunk of `segment`, and
  /// return it.
  Tile forwards(const Segment &segment, Tile state,
                llvm::function_ref<Tile(const Chunk &, Tile)> visit) const;
  Tiles backwards(const Segment &segment, llvm::ArrayRef<Tile> parts,
                  llvm::function_ref<Tiles(const Chunk &, Tiles)> visit) const;

private:
  /// `forCuts` leaves out what no cut depends on.
  void prepare(bool forCuts = false);
  /// Program `copy` of a segment and head, on a slice of so many `rows`.
  void follow(llvm::ArrayRef<Route> routes, const Segment &segment, Index head,
              Index copy, int64_t rows) const;
  int64_t getSplitRows() const;

  Host &host;
  const Sequences &sequences;
  const DeltaRuleInputs &inputs;
  mutable DeltaRuleOperator op;
  ScheduleAttr schedule;
  bool backward;
  Segments segments;
  /// The factors of all chunks, in memory, if they are prepared. A token owns a
  /// row of each, so that the size depends on the tokens alone. Those of one
  /// type share a table, since a walk has few registers for addresses.
  Memory inverses, scores, vectors;
  /// The number of P's first term in its table.
  int64_t firstScore = 0;
  std::optional<DecayedKeys> decayedKeys;
};

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_DELTARULE_SCHEDULE_WALKS_H
