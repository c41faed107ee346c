// Every mask is made of triangles: each query with the keys up to its own, and,
// if it may look ahead, with those after it.

#include "AllowedPairs.h"

namespace gdn::flops {
namespace {

struct Triangles {
  /// Twice the pairs among `n` positions that are less than a window apart.
  Formula inBlock(const Formula &n) const {
    Formula doubled = n * n + diagonal * n;
    if (window == 0)
      return doubled;
    Formula far = atoms.max(n - window, 0);
    return doubled - far * (far + 1) + (diagonal == 0 ? far : 0);
  }

  /// The same for the `n` positions from `start`, cut at the chunks' edges.
  Formula inRange(const Formula &start, const Formula &n) const {
    if (chunk == 0)
      return inBlock(n);
    Formula head = atoms.min(n, chunk * atoms.ceilDiv(start, chunk) - start);
    Formula rest = n - head;
    return inBlock(head) + atoms.div(rest, chunk) * inBlock(chunk) +
           inBlock(atoms.rem(rest, chunk));
  }

  Atoms &atoms;
  int64_t window, chunk;
  /// 1 if they hold the diagonal, -1 if not, and 0 if they hold half of it.
  int64_t diagonal;
};

} // namespace

Formula AllowedPairs::countTwice(const Formula &cached,
                                 const Formula &queries) const {
  int64_t diagonal = convention == Convention::Exact;
  Triangles behind{atoms, window, chunk, diagonal};
  Triangles ahead{atoms, window, chunk, -diagonal};
  Formula doubled =
      behind.inRange(0, cached + queries) - behind.inRange(0, cached);
  return isCausal ? doubled : doubled + ahead.inRange(cached, queries);
}

Formula AllowedPairs::countSpanTwice(const Formula &start,
                                     const Formula &end) const {
  if (!isCausal)
    return 0;
  // A causal window limits only the past.
  Triangles ahead{atoms, 0, chunk, convention == Convention::Exact ? -1 : 0};
  return ahead.inRange(start, atoms.max(end - start, 0));
}

} // namespace gdn::flops
