#include "Blocks.h"

#include "Pairs.h"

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
  Value emit(const StreamMixer &mixer);
  Value emit(const NGrams &ngrams);

  /// The heads of q, k and v.
  std::array<Value, 3> projectHeads(const Attention &attention);
  void emitIndexer(const Selection &selection, int64_t queryFeatures);
  Value attend(Mask mask, Value q, Value k, Value v, Value boundaries,
               Value spans);
  Value convolve(Value input, int64_t width);

  Value project(Value input, const Twine &name, int64_t outputs,
                StringRef role) {
    Value weight = f.getWeight(name, {outputs, getFeatures(input)});
    return f.linear(input, weight, scope.getPart(role));
  }
  /// In two steps, unless `rank` is zero.
  Value projectThrough(int64_t rank, Value input, const Twine &name,
                       int64_t outputs, StringRef role) {
    if (rank > 0)
      input = project(input, name + "_down", rank, role);
    return project(input, name, outputs, role);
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

Value importer::emitMlp(Function &f, Value x, Mlp mlp, Projector project) {
  Value inner = project(x, "up", mlp.width);
  if (mlp.isGated)
    inner = f.multiply(project(x, "gate", mlp.width), inner);
  return project(inner, "down", getFeatures(x));
}

static constexpr StringRef kAttentionRole = "attention_proj";

std::array<Value, 3> BlockEmitter::projectHeads(const Attention &attention) {
  const std::optional<Latent> &latent = attention.latent;
  int64_t heads = attention.heads, size = attention.headSize;
  Value q = f.splitHeads(projectThrough(latent ? latent->queryRank : 0, queries,
                                        "q", heads * size, kAttentionRole),
                         heads);
  if (!latent) {
    auto projectKeys = [&](StringRef name) {
      int64_t count = attention.keyHeads;
      return f.splitHeads(project(x, name, count * size, kAttentionRole),
                          count);
    };
    return {q, projectKeys("k"), projectKeys("v")};
  }
  Value both = project(x, "kv_down", latent->keyRank + latent->sharedSize,
                       kAttentionRole);
  both = project(f.slice(both, 2, 0, latent->keyRank), "kv",
                 heads * (size - latent->sharedSize + latent->valueSize),
                 kAttentionRole);
  return {q, f.resize(both, {heads, size}),
          f.resize(both, {heads, latent->valueSize})};
}

/// Its result is a choice, through which no gradient passes.
void BlockEmitter::emitIndexer(const Selection &selection,
                               int64_t queryFeatures) {
  int64_t heads = selection.heads, size = selection.headSize;
  Value input = f.detach(x);
  auto projectInput = [&](Value from, StringRef name, int64_t outputs) {
    Value weight = f.getWeight("indexer." + name, {outputs, getFeatures(from)});
    return f.linear(from, f.detach(weight), scope.getPart("indexer"));
  };
  Value q = projectInput(f.resize(input, queryFeatures), "q", heads * size);
  Value k = projectInput(input, "k", size);
  if (selection.isWeighted) {
    k = f.multiply(k, projectInput(input, "key_weights", size));
    q = f.blend(q, projectInput(input, "head_weights", heads));
  }
  auto score = [&](Value pairs) {
    std::string part = scope.getPart("indexer_scores");
    Value keys = f.spread(k, {f.constant(1), pairs, f.constant(size)});
    Value scores = f.linear(
        keys, f.spread(q, {f.constant(heads), f.constant(size)}), part);
    if (!selection.isWeighted)
      return scores;
    return f.linear(scores, f.spread(q, {f.constant(1), f.constant(heads)}),
                    part);
  };
  emitForPairs(f, scope.boundaries, selection, Pairs::Scored, q, score);
}

Value BlockEmitter::attend(Mask mask, Value q, Value k, Value v,
                           Value boundaries, Value spans) {
  SmallVector<int64_t> shape(getTensorType(q).getShape());
  shape.back() = getFeatures(v);
  MaskKind kind =
      mask.bidirectional ? MaskKind::Bidirectional : MaskKind::Causal;
  auto core = AttentionOp::create(
      f.getBuilder(), f.named("attended"), getTensorType(q).clone(shape),
      getDeterminism(),
      MaskAttr::get(x.getContext(), kind, mask.window, mask.chunk), q, k, v,
      /*scale=*/nullptr, boundaries, spans, /*schedule=*/nullptr);
  f.label(core, scope.part);
  return core;
}

Value BlockEmitter::emit(const Attention &attention) {
  auto [q, k, v] = projectHeads(attention);
  Value y;
  if (const std::optional<Selection> &selection = attention.selection) {
    if (selection->heads > 0)
      emitIndexer(*selection, attention.latent ? attention.latent->queryRank
                                               : getFeatures(x));
    // Each pair is a row of its own.
    auto attendInPairs = [&](Value pairs) {
      auto gather = [&](Value heads) {
        return f.spread(heads, {pairs, f.constant(1), f.getSize(heads, 2),
                                f.getSize(heads, 3)});
      };
      return attend({.bidirectional = true}, gather(q), gather(k), gather(v),
                    /*boundaries=*/nullptr, /*spans=*/nullptr);
    };
    y = emitForPairs(f, scope.boundaries, *selection, Pairs::Selected, q,
                     attendInPairs);
    y = f.spread(y, {f.getSize(x, 0), f.getSize(x, 1),
                     f.constant(attention.heads * getFeatures(v))});
  } else {
    y = f.joinHeads(
        attend(attention.mask, q, k, v, scope.boundaries, scope.spans));
  }
  if (int64_t gates = attention.outputGates) {
    Value gate = project(queries, "gate", gates, kAttentionRole);
    y = gates == getFeatures(y) ? f.multiply(y, gate) : f.blend(y, gate);
  }
  return project(y, "o", getFeatures(x), kAttentionRole);
}

Value BlockEmitter::convolve(Value input, int64_t width) {
  Value filters = f.getWeight("conv", {getFeatures(input), width});
  auto conv = CausalConv1dOp::create(
      f.getBuilder(), f.named("convolved"), input.getType(),
      /*final_state=*/nullptr, getDeterminism(), input, filters,
      /*bias=*/nullptr, /*initial_state=*/nullptr, scope.boundaries,
      /*silu=*/true, /*schedule=*/nullptr);
  f.label(conv, scope.part);
  return conv.getOutput();
}

Value BlockEmitter::emit(const DeltaNet &net) {
  constexpr StringRef kRole = "gdn_proj";
  OpBuilder &b = f.getBuilder();
  int64_t keys = net.keyHeads * net.keySize;
  int64_t values = net.valueHeads * net.valueSize;

  Value mixed = project(x, "qkv", 2 * keys + values, kRole);
  mixed = convolve(mixed, net.convWidth);

  auto takeHeads = [&](int64_t start, int64_t size, int64_t heads) {
    return f.splitHeads(f.slice(mixed, 2, start, size), heads);
  };
  Value q = takeHeads(0, keys, net.keyHeads);
  Value k = takeHeads(keys, keys, net.keyHeads);
  Value v = takeHeads(2 * keys, values, net.valueHeads);
  int64_t gates = net.valueHeads * (net.hasChannelGates ? net.keySize : 1);
  Value g = projectThrough(net.gateRank, x, "a", gates, kRole);
  if (net.hasChannelGates)
    g = f.splitHeads(g, net.valueHeads);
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
  y = f.multiply(y, projectThrough(net.gateRank, x, "z", values, kRole));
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

Value BlockEmitter::emit(const StreamMixer &mixer) {
  constexpr StringRef kRole = "stream_mixer";
  auto [count, rank, writes] = mixer;
  int64_t hidden = getFeatures(x);
  Value streams = f.resize(x, count * hidden);
  if (rank == 0) {
    // A token's streams are multiplied by its own matrix of count x count.
    Value weights = project(streams, "mix", (2 + count) * count, kRole);
    Value matrix =
        f.spread(weights, {f.constant(count * count), f.constant(hidden)});
    return f.resize(f.linear(x, matrix, scope.getPart(kRole)), hidden);
  }
  Value y = projectThrough(rank, streams, "read", count * hidden, kRole);
  if (writes)
    y = f.blend(y, project(streams, "write", count, kRole));
  return f.resize(y, hidden);
}

Value BlockEmitter::emit(const NGrams &ngrams) {
  constexpr StringRef kRole = "ngrams";
  int64_t hidden = getFeatures(x), wide = ngrams.streams * hidden;
  // One row stands for the table.
  Value embedded =
      f.spread(f.getWeight("embeddings", ngrams.features),
               {f.getSize(x, 0), f.getSize(x, 1), f.constant(ngrams.features)});
  Value gated = f.blend(project(embedded, "k", wide, kRole),
                        f.multiply(x, project(embedded, "v", hidden, kRole)));
  return f.resize(convolve(gated, ngrams.convWidth), hidden);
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
  if (std::holds_alternative<StreamMixer>(block))
    return "stream_mixer";
  if (std::holds_alternative<NGrams>(block))
    return "ngrams";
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
  if (attention || std::holds_alternative<DeltaNet>(block) ||
      std::holds_alternative<NGrams>(block))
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

Value BlockCaller::apply(const Layer &layer, Value x) {
  for (const Block &block : layer.before)
    x = apply(block, x);
  x = apply(layer.feedForward, apply(layer.mixer, x));
  for (const Block &block : layer.after)
    x = apply(block, x);
  return x;
}
