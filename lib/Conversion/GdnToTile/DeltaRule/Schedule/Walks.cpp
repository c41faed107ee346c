#include "DeltaRule/Schedule/Walks.h"

#include "Decays/Upright.h"
#include "DeltaRule/Math/ChannelGates.h"
#include "DeltaRule/Schedule/Roles.h"

#include "gdn/Dialect/Gdn/IR/Processors.h"

using namespace mlir;

namespace gdn::build {

static constexpr std::array kVectors{&Factors::beta, &Factors::read,
                                     &Factors::query, &Factors::write};

/// In their table, the decay follows them, and then what a Reserve has.
static constexpr int64_t kDecayColumn = kVectors.size(),
                         kCrowdedColumn = kDecayColumn + 1,
                         kOrthogonalColumn = kCrowdedColumn + 1;

static auto locateTerm(const Chunk &chunk, Index head, int64_t number) {
  return chunk.inHead(head, Range{number * chunk.size, chunk.size, chunk.size});
}

static auto locateVector(const Chunk &chunk, Index head, int64_t column) {
  auto subscripts = chunk.inHead(head);
  subscripts.push_back(column);
  return subscripts;
}

/// Without roles, the walks of the backward do little but carry their states,
/// so that pieces would save nothing.
static bool gainsFromPieces(const Family &family, bool backward) {
  return family.hasWarps && (family.hasRoles || !backward);
}

DeltaRuleWalks::DeltaRuleWalks(const DeltaRuleInputs &inputs, Purpose purpose)
    : host(inputs.host), sequences(inputs.sequences), inputs(inputs),
      op(inputs.op), schedule(inputs.schedule), backward(purpose.backward),
      segments(host, sequences, op, op.getValueHeads() * inputs.getSliceCount(),
               purpose.mayCut, purpose.givesStates,
               gainsFromPieces(inputs.family, backward) ? getProcessors(op)
                                                        : 0) {
  if (inputs.family.hasWarps && !inputs.family.hasRoles)
    prepare();
}

DeltaRuleWalks DeltaRuleWalks::lighten() const {
  DeltaRuleWalks light = *this;
  if (inputs.family.hasRoles)
    light.prepare(/*forCuts=*/true);
  return light;
}

KernelOptions getWalkOptions(const DeltaRuleInputs &inputs, StringRef name,
                             int64_t rows) {
  Mode mode = inputs.op.getDeterminism().getMode();
  // Mirrored, a state is [K, V], and vectors run along V in a walk's products.
  if (!inputs.family.hasWarps)
    return {.name = name, .mode = mode, .mirror = true};
  // A warp owns 16 rows of every accumulator.
  return {name, mode, rows / 16, inputs.schedule.getStages()};
}

Tile keepFirst(const DeltaRuleInputs &inputs, Tile x, Index tokens) {
  if (inputs.family.hasWarps)
    return x;
  return takeRows(x.t(), index(x.getBuilder(), 0), x.getShape()[1], tokens).t();
}

Step makeStep(const DeltaRuleInputs &inputs, const Keys &keys,
              const Gates &gates, Index tokens) {
  Precisions precisions =
      Precisions::choose(inputs.getOperandType(), /*backward=*/false);
  std::optional<UprightScope> upright;
  if (inputs.op.hasChannelGates())
    upright.emplace(inputs.host.getBuilder());
  RowScales scales =
      computeScales(keys, inputs.getScale(), inputs.op.getQkL2norm());
  if (inputs.op.hasChannelGates())
    return {keys, factorizeByChannel(keys, scales, gates, precisions)};
  Decays decays(gates.g);
  Overlaps overlaps = computeOverlaps(keys);
  overlaps.kk = keepFirst(inputs, overlaps.kk, tokens);
  overlaps.qk = keepFirst(inputs, overlaps.qk, tokens);
  return {keys, factorize(scales, overlaps, decays, gates.beta, precisions)};
}

RowScales DeltaRuleWalks::getScales(const Keys &keys) const {
  return computeScales(keys, inputs.getScale(), op.getQkL2norm());
}

Precisions DeltaRuleWalks::getPrecisions() const {
  return Precisions::choose(inputs.getOperandType(), backward);
}

void DeltaRuleWalks::prepare(bool forCuts) {
  Builder &builder = host.getBuilder();
  Index batch = sequences.getBatchSize(), tokens = sequences.getTokens();
  int64_t heads = op.getValueHeads(), size = schedule.getChunk();
  bool skips = forCuts && segments, needsScores = !forCuts || backward;
  if (skips)
    tokens = segments.unlessShort(tokens);
  auto allocate = [&](int64_t columns, Type type) {
    return host.allocate({batch, heads, tokens, columns}, type);
  };
  auto [t, p, isAdaptive] = getPrecisions();
  firstScore = needsScores && t.type == p.type ? t.terms : 0;
  inverses = allocate((t.terms + (firstScore ? p.terms : 0)) * size, t.type);
  if (needsScores)
    scores = firstScore ? inverses : allocate(p.terms * size, p.type);
  vectors = allocate((isAdaptive ? kOrthogonalColumn : kDecayColumn) + 1,
                     builder.getF32Type());
  if (op.hasChannelGates())
    decayedKeys.emplace(inputs, backward);

  auto put = [&](const Chunk &chunk, Index head, const Factors &factors) {
    auto putTerms = [&](const Terms &terms, Memory table, int64_t first) {
      for (auto [number, term] : llvm::enumerate(terms))
        store(term, table, locateTerm(chunk, head, first + int64_t(number)));
    };
    putTerms(factors.t, inverses, 0);
    if (scores)
      putTerms(factors.p, scores, firstScore);
    for (auto [column, vector] : llvm::enumerate(kVectors))
      store(factors.*vector, vectors,
            locateVector(chunk, head, int64_t(column)));
    if (decayedKeys)
      decayedKeys->put(chunk, head, factors);
    else
      store(factors.decay, vectors, locateVector(chunk, head, kDecayColumn));
    const Reserve &reserve = factors.reserve;
    if (!reserve)
      return;
    store(reserve.crowded, vectors, locateVector(chunk, head, kCrowdedColumn));
    bool givesOutputs = scores && !backward;
    if (givesOutputs)
      store(reserve.orthogonal, vectors,
            locateVector(chunk, head, kOrthogonalColumn));
    reserve.whenCrowded({}, [&] {
      putTerms(reserve.t(), inverses, 1);
      if (givesOutputs)
        putTerms(reserve.p(), scores, firstScore + 1);
      return Tiles();
    });
  };
  KernelOptions options = getOptions("delta_rule_prepare", size);
  options.stages = 1;
  auto isNeeded = [&](const Chunk &chunk) {
    Scalar needed = sequences.isReal(chunk);
    if (skips)
      needed = needed & segments.isCut(chunk.sequence);
    if (skips && !backward) {
      Index last = segments.countCuts(chunk.sequence);
      needed =
          needed & (chunk.position < segments.get(chunk.sequence, last).begin);
    }
    return needed;
  };
  Operand copies = op.getKeyHeads();
  if (skips)
    copies = segments.unlessShort(copies);
  sequences.launchOverSlots(
      options, size, copies, [&](Chunk chunk, Index keyHead) {
        // The products must be those of a walk that finds its own factors.
        if (inputs.family.hasRoles)
          tile::setRoles(getKernel(builder), tile::Role{kAuxRole, size / 16});
        when(isNeeded(chunk), [&] {
          Keys keys = inputs.loadKeys(chunk, keyHead);
          RowScales scales = getScales(keys);
          Overlaps overlaps = computeOverlaps(keys);
          int64_t group = inputs.getGroupSize();
          loop(index(builder, group), 1, [&](Index member) {
            Index head = keyHead * group + member;
            if (decayedKeys)
              return put(
                  chunk, head,
                  factorizeByChannel(keys, scales,
                                     inputs.getActivatedGates(chunk, head),
                                     getPrecisions()));
            auto [beta, decays] = getGates(chunk, head);
            // The heads have registers to share only one of the two.
            overlaps.qk = again(builder, overlaps.again).qk;
            put(chunk, head,
                factorize(scales, overlaps, decays, beta, getPrecisions()));
          });
        });
      });
}

std::pair<Tile, Decays> DeltaRuleWalks::getGates(const Chunk &chunk,
                                                 Index head) const {
  RoleScope role(host.getBuilder(), kGatesRole);
  Gates gates = inputs.getWalkGates(chunk, head);
  return {gates.beta, Decays(gates.g)};
}

Step DeltaRuleWalks::getStep(const Chunk &chunk, Index head,
                             Factorizer factorizer) const {
  Builder &builder = host.getBuilder();
  if (inputs.family.hasRoles)
    tile::setRoles(getKernel(builder),
                   getWalkRoles(getKernel(builder).getWarps() * 16,
                                Narrowed::needsFactors(inputs.getOperandType()),
                                /*light=*/backward));
  Keys keys = inputs.loadKeys(chunk, head / inputs.getGroupSize());
  if (!inverses && op.hasChannelGates()) {
    UprightScope upright(builder);
    Gates gates = inputs.getActivatedGates(chunk, head);
    return {keys,
            factorizeByChannel(keys, getScales(keys), gates, getPrecisions())};
  }
  if (!inverses) {
    auto [beta, decays] = getGates(chunk, head);
    RoleScope aux(builder, kAuxRole);
    Overlaps overlaps = computeOverlaps(keys);
    RowScales scales = getScales(keys);
    return {keys, factorizer(scales, overlaps, decays, beta, getPrecisions())};
  }

  auto [t, p, isAdaptive] = getPrecisions();
  auto getTerms = [=](Memory table, int64_t first, int64_t count) {
    Terms terms;
    for (int64_t number = first; table && number < first + count; ++number)
      terms.push_back(load(table, locateTerm(chunk, head, number)));
    return terms;
  };
  auto getVector = [&](int64_t column) {
    return load(vectors, locateVector(chunk, head, column));
  };
  // Every token has it. As a vector it is fetched ahead, and needs no registers
  // for an address of its own.
  auto getScalar = [&](int64_t column) { return maximum(getVector(column)); };
  Factors factors{.t = getTerms(inverses, 0, isAdaptive ? 1 : t.terms),
                  .p = getTerms(scores, firstScore, isAdaptive ? 1 : p.terms)};
  RoleScope role(builder, kGatesRole);
  for (auto [column, vector] : llvm::enumerate(kVectors))
    factors.*vector = getVector(int64_t(column));
  if (decayedKeys)
    decayedKeys->get(chunk, head, factors);
  else
    factors.decay = getScalar(kDecayColumn);
  if (isAdaptive) {
    Tile orthogonal = getVector(kOrthogonalColumn);
    factors.reserve = {
        .crowded = getScalar(kCrowdedColumn),
        .t = [=, this] { return getTerms(inverses, 1, t.terms - 1); },
        .p = [=,
              this] { return getTerms(scores, firstScore + 1, p.terms - 1); },
        .orthogonal = orthogonal,
        .anyOrthogonal = maximum(orthogonal)};
  }
  return {keys, factors};
}

void DeltaRuleWalks::launch(
    StringRef name, function_ref<void(const Walk &)> body,
    function_ref<void(const Walk &, const Chunk &, Scalar)> padding) const {
  Route route{body};
  if (padding)
    route.padding = padding;
  launch(name, route);
}

void DeltaRuleWalks::follow(ArrayRef<Route> routes, const Segment &segment,
                            Index head, Index copy, int64_t rows) const {
  int64_t count = std::ssize(routes), size = schedule.getChunk();
  Walk walk{segment, head, inputs.getValueColumns(copy / count, rows)};
  auto take = [&](const Route &route) {
    auto pad = [&](Scalar fill) {
      loop(segment.end - segment.begin, size, [&](Index offset) {
        route.padding(walk, {segment.sequence, segment.begin + offset, size},
                      fill);
      });
    };
    sequences.dispatch(
        segment.sequence, [&] { route.body(walk); },
        route.padding ? function_ref<void(Scalar)>(pad) : nullptr);
  };
  assert(count <= 2 && "a walk has two directions");
  if (count == 1)
    return take(routes[0]);
  when(
      equal(copy % count, 0), [&] { take(routes[0]); },
      [&] { take(routes[1]); });
}

void DeltaRuleWalks::launch(StringRef name, ArrayRef<Route> routes) const {
  int64_t rows = schedule.getSlice(), heads = op.getValueHeads();
  int64_t copies = inputs.getSliceCount() * std::ssize(routes);
  auto program = [&](const Segment &segment, Index head, Index copy) {
    follow(routes, segment, head, copy, rows);
  };
  int64_t most = getProcessors(op) / (2 * heads * copies);
  if (segments || most == 0 || getSplitRows() == rows ||
      gainsFromPieces(inputs.family, backward))
    return segments.launch(getOptions(name, rows), heads, copies, program);
  Index splits = segments.hasFewLongOnes(most);
  segments.launchUncut(getOptions(name, rows), (1 - splits) * heads, copies,
                       program);
  launchSplit((name + "_split").str(), routes, splits);
}

/// A warp owns 16 rows, and `wgmma` takes four warps.
int64_t DeltaRuleWalks::getSplitRows() const {
  if (!inputs.family.hasWarps)
    return schedule.getSlice();
  return std::max<int64_t>(schedule.getSlice() / 2,
                           inputs.family.hasRoles ? 64 : 16);
}

void DeltaRuleWalks::launchSplit(StringRef name, ArrayRef<Route> routes,
                                 Index isWanted) const {
  int64_t rows = getSplitRows();
  segments.launchUncut(getOptions(name, rows), isWanted * op.getValueHeads(),
                       inputs.getSliceCount(rows) * std::ssize(routes),
                       [&](const Segment &segment, Index head, Index copy) {
                         follow(routes, segment, head, copy, rows);
                       });
}

Tile DeltaRuleWalks::forwards(
    const Segment &segment, Tile state,
    function_ref<Tile(const Chunk &, Tile)> visit) const {
  bool repeats = backward && !inputs.family.hasWarps;
  int64_t size = repeats ? kSimdStateChunk : schedule.getChunk();
  // No chunk reaches over a cut, so a GPU needs registers for one end only.
  Sequence seen = segment.sequence;
  seen.length = segment.end;
  return loop(segment.begin, segment.end, size, state,
              [&](Index position, Tiles carried) -> Tiles {
                return {visit({seen, position, size}, carried[0])};
              })[0];
}

Tiles DeltaRuleWalks::backwards(
    const Segment &segment, ArrayRef<Tile> parts,
    function_ref<Tiles(const Chunk &, Tiles)> visit) const {
  int64_t size = schedule.getChunk();
  Index last = (segment.end - 1) / size * size;
  return loop(segment.end - segment.begin, size, parts,
              [&](Index offset, Tiles carried) {
                return visit({segment.sequence, last - offset, size}, carried);
              });
}

} // namespace gdn::build
