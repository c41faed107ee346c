// What `prepare` leaves in memory beside the other factors, if each channel has
// its own gate: the decayed keys and queries, and y[last].

#ifndef GDN_CONVERSION_GDNTOTILE_DELTARULE_SCHEDULE_DECAYEDKEYS_H
#define GDN_CONVERSION_GDNTOTILE_DELTARULE_SCHEDULE_DECAYEDKEYS_H

#include "DeltaRule/Inputs.h"

namespace gdn::build {

class DecayedKeys {
public:
  DecayedKeys(const DeltaRuleInputs &inputs, bool backward);

  // In a kernel.

  void put(const Chunk &chunk, Index head, const Factors &factors) const;
  /// Fills in `decayed` and `decay`.
  void get(const Chunk &chunk, Index head, Factors &factors) const;

private:
  using Subscripts = llvm::SmallVector<Subscript, 4>;

  Subscripts locateTerm(const Chunk &chunk, Index head, int64_t number) const;
  Subscripts locateDecay(const Chunk &chunk, Index head) const;

  const Sequences &sequences;
  int64_t width;
  /// Whether the operands have second terms, which follow all the first ones.
  bool areRounded;
  bool backward;
  Memory terms, decays;
};

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_DELTARULE_SCHEDULE_DECAYEDKEYS_H
