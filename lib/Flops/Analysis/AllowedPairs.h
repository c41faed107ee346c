// How many pairs of a query and a key a mask allows in one sequence.

#ifndef GDN_LIB_FLOPS_ANALYSIS_ALLOWEDPAIRS_H
#define GDN_LIB_FLOPS_ANALYSIS_ALLOWEDPAIRS_H

#include "gdn/Flops/Analysis.h"

namespace gdn::flops {

/// All counts are doubled, which keeps n (n + 1) / 2 and Megatron's n^2 / 2
/// integer polynomials.
struct AllowedPairs {
  /// `cached` keys come before the first query's.
  Formula countTwice(const Formula &cached, const Formula &queries) const;
  /// What a span over the positions from `start` to `end` adds.
  Formula countSpanTwice(const Formula &start, const Formula &end) const;

  Atoms &atoms;
  Convention convention;
  bool isCausal;
  /// Zero if absent.
  int64_t window, chunk;
};

} // namespace gdn::flops

#endif // GDN_LIB_FLOPS_ANALYSIS_ALLOWEDPAIRS_H
