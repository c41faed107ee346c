// The builders that turn each gdn op into kernels and launches.

#ifndef GDN_CONVERSION_GDNTOTILE_ALGORITHMS_H
#define GDN_CONVERSION_GDNTOTILE_ALGORITHMS_H

#include "Batch/Sequences.h"

namespace gdn::build {

void lower(Host &host, const Sequences &sequences, AttentionOp op);
void lower(Host &host, const Sequences &sequences, CausalConv1dOp op);
void lower(Host &host, const Sequences &sequences, CausalConv1dBackwardOp op);
void lower(Host &host, const Sequences &sequences, CausalConv1dUpdateOp op);
void lower(Host &host, const Sequences &sequences, ChunkGatedDeltaRuleOp op);
void lower(Host &host, const Sequences &sequences, DeltaRuleFoldOp op);
void lower(Host &host, const Sequences &sequences, DeltaRuleSummaryOp op);
void lower(Host &host, const Sequences &sequences,
           DeltaRuleSummaryBackwardOp op);
void lower(Host &host, const Sequences &sequences, GatedDeltaRuleBackwardOp op);
void lower(Host &host, const Sequences &sequences, LinearOp op);
void lower(Host &host, const Sequences &sequences,
           RecurrentGatedDeltaRuleOp op);
void lower(Host &host, RoundLimbsOp op);

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_ALGORITHMS_H
