#include "Blocks.h"

#include "gdn/Dialect/Gdn/IR/Gdn.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace gdn;
using namespace gdn::importer;

std::string Scope::getPart(StringRef role) const {
  if (!hasRoles || role.empty())
    return part;
  return part.empty() ? role.str() : part + "/" + role.str();
}

//===----------------------------------------------------------------------===//
// The blocks
//===----------------------------------------------------------------------===//

namespace {
/// Each `emit` gives what its block adds to the stream `x`.
struct BlockEmitter {
  Value emit(const Attention &attention);
  Value emit(const DeltaNet &net);
  Value emit(const Mlp &mlp);
  Value emit(const Moe &moe);

  Value project(Value input, const Twine &name, int64_t outputs,
                StringRef role) {
    Value weight = f.getWeight(name, {outputs, getFeatures(input)});
    return f.linear(input, weight, scope.getPart(role));
  }
  DeterminismAttr getDeterminism() {
    return DeterminismAttr::get(x.getContext(), Mode::Det);
  }

  Function &f;
  /// Its operands are those of `f`.
  Scope scope;
  Value x;
  /// The tokens of `x` that get a result.
  Value queries;
};
} // namespace

using Projector = function_ref<Value(Value, StringRef name, int64_t outputs)>;

/// down(up(x)), or down(gate(x) * up(x)).
static Value emitMlp(Function &f, Value x, Mlp mlp, Projector project) {
  Value inner = project(x, "up", mlp.width);
  if (mlp.isGated)
    inner = f.multiply(project(x, "gate", mlp.width), inner);
  return project(inner, "down", getFeatures(x));
}

Value BlockEmitter::emit(const Attention &attention) {
  constexpr StringRef kRole = "attention_proj";
  auto projectHeads = [&](Value input, StringRef name, int64_t heads) {
    return f.splitHeads(project(input, name, heads * attention.headSize, kRole),
                        heads);
  };
  Value q = projectHeads(queries, "q", attention.heads);
  Value k = projectHeads(x, "k", attention.keyHeads);
  Value v = projectHeads(x, "v", attention.keyHeads);

  auto [bidirectional, window, chunk] = attention.mask;
  MaskKind kind = bidirectional ? MaskKind::Bidirectional : MaskKind::Causal;
  auto core = AttentionOp::create(
      f.getBuilder(), f.named("attended"), q.getType(), getDeterminism(),
      MaskAttr::get(x.getContext(), kind, window, chunk), q, k, v,
      /*scale=*/nullptr, scope.boundaries, scope.spans, /*schedule=*/nullptr);
  f.label(core, scope.part);

  Value y = f.joinHeads(core);
  if (attention.hasOutputGate)
    y = f.multiply(y, project(queries, "gate", getFeatures(y), kRole));
  return project(y, "o", getFeatures(x), kRole);
}

Value BlockEmitter::emit(const DeltaNet &net) {
  constexpr StringRef kRole = "gdn_proj";
  OpBuilder &b = f.getBuilder();
  int64_t keys = net.keyHeads * net.keySize;
  int64_t values = net.valueHeads * net.valueSize;

  Value mixed = project(x, "qkv", 2 * keys + values, kRole);
  Value filters = f.getWeight("conv", {getFeatures(mixed), net.convWidth});
  auto conv = CausalConv1dOp::create(
      b, f.named("convolved"), mixed.getType(), /*final_state=*/nullptr,
      getDeterminism(), mixed, filters, /*bias=*/nullptr,
      /*initial_state=*/nullptr, scope.boundaries, /*silu=*/true,
      /*schedule=*/nullptr);
  f.label(conv, scope.part);

  auto takeHeads = [&](int64_t start, int64_t size, int64_t heads) {
    return f.splitHeads(f.slice(conv.getOutput(), 2, start, size), heads);
  };
  Value q = takeHeads(0, keys, net.keyHeads);
  Value k = takeHeads(keys, keys, net.keyHeads);
  Value v = takeHeads(2 * keys, values, net.valueHeads);
  Value g = project(x, "a", net.valueHeads, kRole);
  Value beta = project(x, "b", net.valueHeads, kRole);
  auto core = ChunkGatedDeltaRuleOp::create(
      b, f.named("recalled"), v.getType(), /*final_state=*/nullptr,
      getDeterminism(), q, k, v, g, beta, /*scale=*/nullptr, /*a_log=*/nullptr,
      /*dt_bias=*/nullptr, /*lower_bound=*/nullptr, /*initial_state=*/nullptr,
      scope.boundaries,
      /*qk_l2norm=*/true, /*beta_sigmoid=*/true, /*allow_neg_eigval=*/false,
      /*state_v_first=*/false, /*schedule=*/nullptr);
  f.label(core, scope.part);

  Value y = f.joinHeads(core.getOutput());
  y = f.multiply(y, project(x, "z", values, kRole));
  return project(y, "o", getFeatures(x), kRole);
}

Value BlockEmitter::emit(const Mlp &mlp) {
  return emitMlp(f, x, mlp, [&](Value input, StringRef name, int64_t outputs) {
    return project(input, name, outputs, "mlp");
  });
}

/// Which experts a token meets changes no count, so all meet the first few.
Value BlockEmitter::emit(const Moe &moe) {
  OpBuilder &b = f.getBuilder();
  Value scores = project(x, "router", moe.experts, "router");

  auto addExpert = [&](OpBuilder &, Location loc, Value expert,
                       ValueRange sum) {
    auto projectByExpert = [&](Value input, StringRef name, int64_t outputs) {
      int64_t inputs = getFeatures(input);
      Value all =
          f.getWeight("experts." + name, {moe.experts, outputs, inputs});
      Value weight = tensor::ExtractSliceOp::create(
          b, f.named(name), getTensorType(all).clone({outputs, inputs}), all,
          Function::Sizes{expert, f.constant(0), f.constant(0)},
          Function::Sizes{f.constant(1), f.constant(outputs),
                          f.constant(inputs)},
          f.repeat(1, 3));
      return f.linear(input, weight, scope.getPart("experts"));
    };
    Value y = emitMlp(f, x, {moe.width}, projectByExpert);
    scf::YieldOp::create(b, loc, f.add(sum[0], y));
  };
  auto index = [&](int64_t value) -> Value {
    return arith::ConstantIndexOp::create(b, b.getUnknownLoc(), value);
  };
  Value first = index(0), end = index(moe.active), step = index(1);
  Value y =
      scf::ForOp::create(b, f.named("routed"), first, end, step, x, addExpert)
          .getResult(0);
  y = f.blend(y, scores);

  auto projectShared = [&](Value input, StringRef name, int64_t outputs) {
    return project(input, "shared_expert." + name, outputs, "shared_expert");
  };
  if (moe.sharedWidth > 0)
    y = f.add(y, emitMlp(f, x, {moe.sharedWidth}, projectShared));
  if (moe.hasSharedGate)
    y = f.blend(y, project(x, "shared_expert_gate", 1, "shared_expert_gate"));
  return y;
}

//===----------------------------------------------------------------------===//
// Calls
//===----------------------------------------------------------------------===//

static StringRef getKindName(const importer::Block &block) {
  if (const auto *attention = std::get_if<Attention>(&block))
    return attention->mask.window  ? "sliding_attention"
           : attention->mask.chunk ? "chunked_attention"
                                   : "attention";
  if (std::holds_alternative<DeltaNet>(block))
    return "delta_net";
  return std::holds_alternative<Mlp>(block) ? "mlp" : "moe";
}

BlockCaller::Callee BlockCaller::define(const Block &block, Type stream,
                                        bool onlyLast) {
  std::string name = scope.name + "." + getKindName(block).str();
  if (size_t twins = llvm::count_if(callees, [&](const Callee &callee) {
        return getKindName(callee.block) == getKindName(block);
      }))
    name += std::to_string(twins + 1);

  Function f(caller.getOp()->getParentOfType<ModuleOp>(), name);
  Callee callee{block, f.getOp()};
  callee.function.setPrivate();
  callee.function->moveBefore(caller.getOp());

  Value x = f.getArgument("x", stream);
  BlockEmitter emitter{f, scope, x, x};
  auto passOn = [&](Value &operand, StringRef operandName) {
    if (!operand)
      return;
    callee.operands.push_back(operand);
    operand = f.getArgument(operandName, operand.getType());
  };
  const auto *attention = std::get_if<Attention>(&block);
  if (attention || std::holds_alternative<DeltaNet>(block))
    passOn(emitter.scope.boundaries, "cu_seqlens");
  if (attention && !attention->mask.bidirectional)
    passOn(emitter.scope.spans, "spans");
  else
    emitter.scope.spans = nullptr;
  if (onlyLast)
    emitter.queries = f.slice(x, 1, getTensorType(x).getDimSize(1) - 1, 1);

  Value y =
      std::visit([&](const auto &kind) { return emitter.emit(kind); }, block);
  f.finish(f.add(emitter.queries, y));

  for (BlockArgument weight :
       callee.function.getArguments().drop_front(1 + callee.operands.size()))
    callee.operands.push_back(caller.getArgument(
        name + "." + cast<NameLoc>(weight.getLoc()).getName().strref(),
        weight.getType()));
  // Only the model's own arguments are looked up by name.
  callee.function.removeArgAttrsAttr();
  return callee;
}

Value BlockCaller::apply(const Block &block, Value x, bool onlyLast) {
  auto callee = llvm::find_if(
      callees, [&](const Callee &known) { return known.block == block; });
  if (callee == callees.end())
    callee = callees.insert(callee, define(block, x.getType(), onlyLast));
  SmallVector<Value> operands{x};
  operands.append(callee->operands);
  return func::CallOp::create(caller.getBuilder(), caller.named("x"),
                              callee->function, operands)
      .getResult(0);
}
