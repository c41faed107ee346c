//===- Operators.h - Programs of one operator, without IR -----------------===//
//
// Part of the public API; gdn/Jit.h includes it.
//
//===----------------------------------------------------------------------===//

#ifndef GDN_OPERATORS_H
#define GDN_OPERATORS_H

#include "gdn/DType.h"

#include <string>

namespace gdn {

/// Overrides the compiler's table; see `#gdn.schedule`.
struct Tiling {
  /// "simd", "mma" or "wgmma".
  std::string kind;
  int64_t chunk = 0, slice = 0, stages = 0;
};

/// `gdn.causal_conv1d`, for any batch size, length and number of sequences. An
/// optional tensor is present if its type is set.
///
/// Inputs: x [B, T, D], weight [D, W], bias [D], initial_state [N, D, S],
/// cu_seqlens [N + 1]. Results: y [B, T, D], final_state [N, D, S].
struct CausalConv1d {
  int64_t channels = 0;
  int64_t width = 4;
  /// Of x and y.
  DType dtype = DType::BF16;
  /// Defaults to `dtype`.
  std::optional<DType> weightType;
  std::optional<DType> biasType;
  std::optional<DType> initialStateType;
  std::optional<DType> finalStateType;
  std::optional<DType> cuSeqlensType;
  /// S. Zero means `width - 1`.
  int64_t stateLength = 0;
  bool silu = false;
  bool deterministic = true;
  std::optional<Tiling> tiling;
};

/// `gdn.chunk_gated_delta_rule`, for any batch size, length and number of
/// sequences. An optional tensor is present if its type is set.
///
/// Inputs: q and k [B, T, H, K], v [B, T, HV, V], g and beta [B, T, HV], scale,
/// A_log and dt_bias [HV], initial_state [N, HV, K, V], cu_seqlens [N + 1].
/// Results: o [B, T, HV, V], final_state [N, HV, K, V] in f32.
struct ChunkGatedDeltaRule {
  int64_t keyHeads = 0;
  int64_t valueHeads = 0;
  int64_t keySize = 0;
  int64_t valueSize = 0;
  /// Of q, k, v and o.
  DType dtype = DType::BF16;
  DType gateType = DType::F32;
  /// Defaults to `dtype`.
  std::optional<DType> betaType;
  /// Whether `scale` is an input. If not, it is K^-1/2.
  bool hasScale = false;
  std::optional<DType> aLogType;
  std::optional<DType> dtBiasType;
  std::optional<DType> initialStateType;
  std::optional<DType> cuSeqlensType;
  bool hasFinalState = false;
  bool qkL2Norm = false;
  bool betaSigmoid = false;
  bool allowNegEigval = false;
  /// States are [N, HV, V, K].
  bool stateVFirst = false;
  bool deterministic = true;
  std::optional<Tiling> tiling;
  /// The length of a segment; see `#gdn.determinism`. Zero means none.
  int64_t segment = 0;
  /// Kimi Delta Attention: g is [B, T, HV, K], and dt_bias [HV, K].
  bool channelGates = false;
  /// Makes the fused gate `lowerBound * sigmoid(exp(A_log) * (g + dt_bias))`.
  std::optional<float> lowerBound;
};

/// `gdn.causal_conv1d_backward`.
///
/// Inputs: those of `forward`, then dy, and dfinal_state if `forward` has a
/// final state. Results: dx, dweight, dbias and dinitial_state, each
/// if it is wanted and `forward` has that input. The others are not computed.
struct CausalConv1dBackward {
  CausalConv1d forward;
  bool wantsX = true;
  bool wantsWeight = true;
  bool wantsBias = true;
  bool wantsInitialState = true;
  /// That of `forward` is for the forward kernels alone.
  std::optional<Tiling> tiling;
  /// Leaves dweight and dbias as i64 limbs, [11, D, W] and [11, D].
  bool limbs = false;
};

/// `gdn.gated_delta_rule_backward`, for the chunked and the recurrent form.
///
/// Inputs: those of `forward`, then do, and dfinal_state if `forward` has a
/// final state. Results: dq, dk, dv, dg, dbeta, dA_log, ddt_bias and
/// dinitial_state, each if it is wanted and `forward` has that input. The
/// others are not computed.
struct GatedDeltaRuleBackward {
  ChunkGatedDeltaRule forward;
  bool wantsQ = true;
  bool wantsK = true;
  bool wantsV = true;
  bool wantsG = true;
  bool wantsBeta = true;
  bool wantsALog = true;
  bool wantsDtBias = true;
  bool wantsInitialState = true;
  /// That of `forward` is for the forward kernels alone.
  std::optional<Tiling> tiling;
  /// Leaves dA_log and ddt_bias as i64 limbs, with a first dimension of 11.
  bool limbs = false;
};

/// `gdn.causal_conv1d_update`.
///
/// Inputs: those of `conv`, then pool [P, D, S], which is changed in place,
/// slots [N] and positions [N]. Result: y.
struct CausalConv1dUpdate {
  /// With neither an initial nor a final state.
  CausalConv1d conv;
  /// Defaults to `conv.dtype`.
  std::optional<DType> poolType;
  std::optional<DType> slotsType;
  /// With positions, each state is a ring.
  std::optional<DType> positionsType;
  /// The tokens before position 0 are zero, whatever the ring holds.
  bool freshAtZero = false;
};

/// `gdn.recurrent_gated_delta_rule`.
///
/// Inputs: those of `rule`, then pool [P, HV, K, V], which is changed in place,
/// and slots [N]. Results: those of `rule`.
struct RecurrentGatedDeltaRule {
  ChunkGatedDeltaRule rule;
  /// A pool takes the place of the initial and the final state.
  std::optional<DType> poolType;
  std::optional<DType> slotsType;
};

/// `gdn.extend_delta_rule`.
///
/// Inputs: those of `rule`, then pool [P, Jit::getSlotBytes] in U8, which is
/// changed in place, slots [N] and positions [N]. Results: those of `rule`.
struct ExtendDeltaRule {
  /// Deterministic, and without a segment length. Only a sequence at position 0
  /// takes its initial state.
  ChunkGatedDeltaRule rule;
  int64_t maxRollback = 0;
  DType slotsType = DType::I32;
  DType positionsType = DType::I32;
};

/// `gdn.delta_rule_summary`.
///
/// Inputs: those of `rule`. Results, in f32: transition [N, HV, K, K] if it is
/// wanted, and state [N, HV, K, V].
struct DeltaRuleSummary {
  /// Without a segment length.
  ChunkGatedDeltaRule rule;
  bool wantsTransition = true;
};

/// `gdn.delta_rule_summary_backward`.
///
/// Inputs: those of `forward`, then do, and dfinal_state if `forward` has a
/// final state. Result: dstate [N, HV, K, V] in f32.
struct DeltaRuleSummaryBackward {
  /// Without a segment length.
  ChunkGatedDeltaRule forward;
  /// That of `forward` is for the forward kernels alone.
  std::optional<Tiling> tiling;
};

/// `gdn.delta_rule_fold`, where T counts segments.
///
/// Inputs: summaries [B, T, HV, K, V] and transitions [B, T, HV, K, K] in f32,
/// initial_state [N, HV, K, V], cu_seqlens [N + 1]. Result: states, like
/// summaries.
struct DeltaRuleFold {
  int64_t valueHeads = 0;
  int64_t keySize = 0;
  int64_t valueSize = 0;
  std::optional<DType> initialStateType;
  std::optional<DType> cuSeqlensType;
  bool reverse = false;
  /// States and summaries end in [V, K].
  bool stateVFirst = false;
  bool deterministic = true;
};

/// `gdn.round_limbs`, for any number of sums.
///
/// Input: limbs [11, C] in i64. Result: sum [C].
struct RoundLimbs {
  DType dtype = DType::F32;
};

/// The IR text of a program that holds this one operator.
GDN_API std::string toIR(const CausalConv1d &op);
GDN_API std::string toIR(const ChunkGatedDeltaRule &op);
GDN_API std::string toIR(const CausalConv1dBackward &op);
GDN_API std::string toIR(const GatedDeltaRuleBackward &op);
GDN_API std::string toIR(const CausalConv1dUpdate &op);
GDN_API std::string toIR(const RecurrentGatedDeltaRule &op);
GDN_API std::string toIR(const ExtendDeltaRule &op);
GDN_API std::string toIR(const DeltaRuleSummary &op);
GDN_API std::string toIR(const DeltaRuleSummaryBackward &op);
GDN_API std::string toIR(const DeltaRuleFold &op);
GDN_API std::string toIR(const RoundLimbs &op);

} // namespace gdn

#endif // GDN_OPERATORS_H
