// Has a grid start its longest programs first, so that none is left to run
// alone at the end. The order is found on the device, and changes no result.

#ifndef GDN_CONVERSION_GDNTOTILE_BATCH_WORKORDER_H
#define GDN_CONVERSION_GDNTOTILE_BATCH_WORKORDER_H

#include "Batch/Sequences.h"

namespace gdn::build {

class WorkOrder {
public:
  /// An absent order leaves each item in its place.
  WorkOrder() = default;
  /// Launches what sorts the slots of `size` tokens, or the spans if that is 0,
  /// by the tokens that each has to walk. The padding and the empty sequences
  /// before it stay last, and those are left out unless `evenIfEmpty`.
  WorkOrder(Host &host, const Sequences &sequences, int64_t size,
            bool evenIfEmpty, llvm::function_ref<Index(Index item)> getTokens);

  explicit operator bool() const { return bool(items); }

  /// In a kernel: runs `body` on the item whose turn is `turn`.
  void take(Index turn, llvm::function_ref<void(Index item)> body) const;

private:
  Memory items;
};

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_BATCH_WORKORDER_H
