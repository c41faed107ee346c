// Has a grid start its longest programs first, so that none is left to run
// alone at the end. The order is found on the device, and changes no result.

#ifndef GDN_CONVERSION_GDNTOTILE_BATCH_WORKORDER_H
#define GDN_CONVERSION_GDNTOTILE_BATCH_WORKORDER_H

#include "Builder/Host.h"

namespace gdn::build {

class WorkOrder {
public:
  /// Items are sorted within windows, so that the cost is linear in their
  /// number. That takes a kernel of so many warps.
  static constexpr int64_t kWindow = 256, kWarps = 4;

  /// An absent order leaves each item in its place.
  WorkOrder() = default;
  /// A kernel must then sort each window of the `count` items.
  WorkOrder(Host &host, Index count);

  explicit operator bool() const { return bool(items); }

  // In a kernel.

  /// Sorts the window from `first` by the tokens that each item has to walk.
  /// The items from `end` on stay in their places.
  void sort(Index first, Index end,
            llvm::function_ref<Tile(const Range &items)> loadTokens) const;
  /// Runs `body` on the item whose turn is `turn`.
  void take(Index turn, llvm::function_ref<void(Index item)> body) const;

private:
  Index count;
  Memory items;
};

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_BATCH_WORKORDER_H
