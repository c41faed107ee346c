// The fold of segments' summaries, which is the one serial stage.

#ifndef GDN_CONVERSION_GDNTOTILE_DELTARULE_SEGMENTFOLD_H
#define GDN_CONVERSION_GDNTOTILE_DELTARULE_SEGMENTFOLD_H

#include "Batch/Segments.h"

namespace gdn::build {

/// Turns the summaries in `cuts` into the states there, in place. Both buffers
/// are [B, slots, HV, ...]. A segment's transition is at the cut after it, and
/// its summary at the cut where its walk ends.
void foldCuts(Host &host, const Sequences &sequences, const Segments &segments,
              DeltaRuleOperator op, Memory transitions, Memory cuts,
              bool reverse);

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_DELTARULE_SEGMENTFOLD_H
