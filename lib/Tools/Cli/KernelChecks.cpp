#include "KernelChecks.h"

#include "gdn/Signature/Description.h"

#include "llvm/Support/FormatVariadic.h"

using namespace gdn;
using namespace gdn::cli;
using llvm::formatv;

using Lengths = std::vector<int64_t>;

namespace {
/// Packed sequences get the fused options and batches the plain ones, so that
/// the two cover both sides of each.
struct Form {
  std::optional<DType> ifPacked(DType present) const {
    return packed ? std::optional(present) : std::nullopt;
  }

  DType type;
  bool packed;
};
} // namespace

static CausalConv1d getConv(Form form, bool hasStates = true) {
  auto stateType = hasStates ? std::optional(form.type) : std::nullopt;
  return {.channels = 320,
          .dtype = form.type,
          .biasType = form.ifPacked(form.type),
          .initialStateType = stateType,
          .finalStateType = stateType,
          .cuSeqlensType = form.ifPacked(DType::I32),
          .silu = form.packed};
}

static ChunkGatedDeltaRule getRule(Form form, bool hasStates = true) {
  return {.keyHeads = 1,
          .valueHeads = 2,
          .keySize = 128,
          .valueSize = 128,
          .dtype = form.type,
          .hasScale = !form.packed,
          .aLogType = form.ifPacked(DType::F32),
          .dtBiasType = form.ifPacked(DType::F32),
          .initialStateType =
              hasStates ? std::optional(DType::F32) : std::nullopt,
          .cuSeqlensType = form.ifPacked(DType::I32),
          .hasFinalState = hasStates,
          .qkL2Norm = form.packed,
          .betaSigmoid = form.packed};
}

/// In bf16 its fused gate is the bounded one.
static ChunkGatedDeltaRule getKda(Form form) {
  ChunkGatedDeltaRule rule = getRule(form);
  rule.channelGates = true;
  if (form.packed && form.type == DType::BF16)
    rule.lowerBound = -5;
  return rule;
}

static std::string getLinear(Form form) {
  return formatv(R"(
    !x = tensor<{0}x?x200x{1}>
    !w = tensor<144x200x{1}>
    !b = tensor<144x{1}>
    !y = tensor<{0}x?x144x{1}>
    func.func @linear(%x: !x, %w: !w, %b: !b) -> !y {{
      %y = gdn.linear #gdn.determinism<det> %x, %w {2} : !x, !w -> !y
      return %y : !y
    })",
                 form.packed ? "1" : "?", getName(form.type),
                 form.packed ? "bias(%b : !b)" : "");
}

static std::string getAttention(Form form) {
  return formatv(R"(
    !q = tensor<?x?x2x64x{0}>
    !k = tensor<?x?x1x64x{0}>
    func.func @attention(%q: !q, %k: !k, %v: !k, %cu: tensor<?xi32>) -> !q {{
      %o = gdn.attention #gdn.determinism<det> #gdn.mask<{1}> %q, %k, %v {2}
          : !q, !k, !k -> !q
      return %o : !q
    })",
                 getName(form.type), form.packed ? "causal" : "bidirectional",
                 form.packed ? "cu_seqlens(%cu : tensor<?xi32>)" : "");
}

/// With all its results. Rows of f32 are wider than a slice.
static std::string getNorm(llvm::StringRef name, DType type) {
  const signature::Signature &op = signature::get(name);
  signature::Description described(op, /*deterministic=*/true);
  described.size("H") = 2;
  described.size("D") = type == DType::F32 ? 300 : 128;
  for (const signature::Field &field : op.fields)
    if (field.kind != signature::Kind::Flag)
      described.set(field, type);
  return described.toIR();
}

std::vector<KernelCheck> cli::getKernelChecks() {
  std::vector<KernelCheck> checks;
  auto add = [&](llvm::StringRef op, Form form, std::string ir,
                 Lengths lengths) {
    checks.push_back({formatv("{0,-26} {1,-4} {2,-6}", op, getName(form.type),
                              form.packed ? "packed" : "batch"),
                      std::move(ir), std::move(lengths)});
  };

  for (DType type : {DType::BF16, DType::F16, DType::F32}) {
    for (bool packed : {true, false}) {
      Form form{type, packed};
      Lengths lengths =
          packed ? Lengths{63, 0, 1, 64, 65, 200} : Lengths{130, 130};
      add("causal_conv1d", form, toIR(getConv(form)), lengths);
      add("chunk_gated_delta_rule", form, toIR(getRule(form)), lengths);
    }
  }

  // Each program takes seconds to compile for a GPU, so the other ops get one
  // form of each type.
  for (Form form : {Form{DType::BF16, true}, Form{DType::F16, false},
                    Form{DType::F32, true}}) {
    Lengths prompts = form.packed ? Lengths{1, 0, 64, 131} : Lengths{70, 70};
    Lengths steps = form.packed ? Lengths{1, 0, 19, 2} : Lengths{1, 1, 1};
    add("causal_conv1d_backward", form,
        toIR(CausalConv1dBackward{getConv(form)}), prompts);
    add("gated_delta_rule_backward", form,
        toIR(GatedDeltaRuleBackward{getRule(form)}), prompts);
    add("causal_conv1d_update", form,
        toIR(CausalConv1dUpdate{.conv = getConv(form, /*hasStates=*/false),
                                .slotsType = DType::I32,
                                .positionsType = form.ifPacked(DType::I32)}),
        steps);
    add("recurrent_gated_delta_rule", form,
        toIR(RecurrentGatedDeltaRule{.rule = getRule(form, /*hasStates=*/false),
                                     .poolType = DType::F32,
                                     .slotsType = DType::I32}),
        steps);
    add("chunk_kda", form, toIR(getKda(form)), prompts);
    add("kda_backward", form, toIR(GatedDeltaRuleBackward{getKda(form)}),
        prompts);
    add("recurrent_kda", form, toIR(RecurrentGatedDeltaRule{getKda(form)}),
        steps);
    ChunkGatedDeltaRule whole = getRule(form, /*hasStates=*/false);
    whole.cuSeqlensType.reset();
    whole.channelGates = form.type == DType::F16;
    add("extend_delta_rule", {form.type, false}, toIR(whole), {});
    checks.back().extended = whole;
    add("linear", form, getLinear(form), prompts);
    add("attention", form, getAttention(form), prompts);
    for (const char *norm : {"l2norm", "l2norm_backward", "gated_rms_norm",
                             "gated_rms_norm_backward"})
      add(norm, {form.type, false}, getNorm(norm, form.type), {70, 70});
  }

  // This one holds the summaries and the folds of both directions.
  Form form{DType::BF16, true};
  GatedDeltaRuleBackward segmented{getRule(form)};
  segmented.forward.segment = 64;
  add("delta_rule_segments", form, toIR(segmented), {3, 200});
  return checks;
}
