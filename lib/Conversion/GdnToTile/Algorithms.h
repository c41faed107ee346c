// The builders that turn each gdn op into kernels and launches.

#ifndef GDN_CONVERSION_GDNTOTILE_ALGORITHMS_H
#define GDN_CONVERSION_GDNTOTILE_ALGORITHMS_H

#include "Batch/Sequences.h"

namespace gdn::build {

#define GDN_OPERATOR(Op)                                                       \
  void lower(Host &host, const Sequences &sequences, Op op);
#include "gdn/Dialect/Gdn/IR/GdnSignatures.inc"
void lower(Host &host, RoundLimbsOp op);

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_ALGORITHMS_H
