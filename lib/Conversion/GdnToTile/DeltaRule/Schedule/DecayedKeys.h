// What `prepare` leaves in memory beside the other factors, if each channel has
// its own gate: the decayed keys and queries, and y[last].

#ifndef GDN_CONVERSION_GDNTOTILE_DELTARULE_SCHEDULE_DECAYEDKEYS_H
#define GDN_CONVERSION_GDNTOTILE_DELTARULE_SCHEDULE_DECAYEDKEYS_H

#include "DeltaRule/Inputs.h"

namespace gdn::build {

class DecayedKeys {
public:
  /// Only a `backward` op's walks write with the keys that read.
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
  /// The operands that have a second term. Those follow all the first terms.
  llvm::SmallVector<KeyOperand KeyOperands::*, 2> longer;
  Memory terms, decays;
};

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_DELTARULE_SCHEDULE_DECAYEDKEYS_H
