// What the walks of the delta rule's backward leave in memory for later
// kernels: operands of products, as they were narrowed, with their factors.

#ifndef GDN_CONVERSION_GDNTOTILE_DELTARULE_SCHEDULE_RECORDS_H
#define GDN_CONVERSION_GDNTOTILE_DELTARULE_SCHEDULE_RECORDS_H

#include "DeltaRule/Inputs.h"

namespace gdn::build {

/// A matrix for each chunk and value head, with a row for each column of V.
///
/// The state at an end of a sequence is zero unless the op is given one, and
/// then takes no room. Any other follows a whole chunk, so the tokens alone
/// bound their number.
class Record {
public:
  enum class Kind : uint8_t {
    /// [V, K]: Z before the chunk, or dZ after it.
    States,
    StateGradients,
    /// [V, C].
    Values
  };

  /// An absent record keeps nothing, and gives absent matrices.
  Record() = default;
  /// For chunks of `size` tokens.
  Record(const DeltaRuleInputs &inputs, Kind kind, int64_t size);

  explicit operator bool() const { return bool(values); }

  void put(const Chunk &chunk, Index head, const Range &slice,
           const Narrowed &matrix) const;
  Scaled get(const Chunk &chunk, Index head, const Range &slice) const;

private:
  using Subscripts = llvm::SmallVector<Subscript, 4>;

  Subscripts locate(const Chunk &chunk, Index head, const Range &slice) const;
  Subscripts locateFactors(const Chunk &chunk, Index head,
                           const Range &slice) const;
  /// `range` of the state at the chunk's place.
  std::pair<Index, Range> findState(const Chunk &chunk,
                                    const Range &range) const;

  const Sequences *sequences = nullptr;
  Kind kind = Kind::States;
  /// Whether V is the last dimension in memory.
  bool transposed = false;
  /// Whether the states at the ends of the sequences are kept too.
  bool keepsEnds = false;
  int64_t keySize = 0;
  Memory values, factors;
};

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_DELTARULE_SCHEDULE_RECORDS_H
