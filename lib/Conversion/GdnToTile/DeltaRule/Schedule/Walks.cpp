#include "DeltaRule/Schedule/Walks.h"

#include "DeltaRule/Math/ChannelGates.h"
#include "DeltaRule/Schedule/Roles.h"

using namespace mlir;

namespace gdn::build {

static constexpr std::array kVectors{&Factors::beta, &Factors::read,
                                     &Factors::query, &Factors::write};

/// In their table, the decay follows them.
static constexpr int64_t kDecayColumn = kVectors.size();

static auto locateTerm(const Chunk &chunk, Index head, int64_t number) {
  return chunk.inHead(head, Range{number * chunk.size, chunk.size, chunk.size});
}

static auto locateVector(const Chunk &chunk, Index head, int64_t column) {
  auto subscripts = chunk.inHead(head);
  subscripts.push_back(column);
  return subscripts;
}

DeltaRuleWalks::DeltaRuleWalks(const DeltaRuleInputs &inputs, Purpose purpose)
    : host(inputs.host), sequences(inputs.sequences), inputs(inputs),
      op(inputs.op), schedule(inputs.schedule), backward(purpose.backward),
      segments(host, sequences, op, op.getValueHeads() * inputs.getSliceCount(),
               purpose.mayCut, purpose.givesStates) {
  if (inputs.family.hasWarps && !inputs.family.hasRoles)
    prepare();
}

KernelOptions DeltaRuleWalks::getOptions(StringRef name, int64_t rows) const {
  Mode mode = op.getDeterminism().getMode();
  // Mirrored, a state is [K, V], and vectors run along V in a walk's products.
  if (!inputs.family.hasWarps)
    return {.name = name, .mode = mode, .mirror = true};
  // A warp owns 16 rows of every accumulator.
  return {name, mode, rows / 16, schedule.getStages()};
}

RowScales DeltaRuleWalks::getScales(const Keys &keys) const {
  return computeScales(keys, inputs.getScale(), op.getQkL2norm());
}

Precisions DeltaRuleWalks::getPrecisions() const {
  return Precisions::choose(inputs.getOperandType(), backward);
}

void DeltaRuleWalks::prepare() {
  Builder &builder = host.getBuilder();
  Index batch = sequences.getBatchSize(), tokens = sequences.getTokens();
  int64_t heads = op.getValueHeads(), size = schedule.getChunk();
  auto allocate = [&](int64_t columns, Type type) {
    return host.allocate({batch, heads, tokens, columns}, type);
  };
  auto [t, p] = getPrecisions();
  firstScore = t.type == p.type ? t.terms : 0;
  inverses = allocate((t.terms + (firstScore ? p.terms : 0)) * size, t.type);
  scores = firstScore ? inverses : allocate(p.terms * size, p.type);
  vectors = allocate(kDecayColumn + 1, builder.getF32Type());
  if (op.hasChannelGates())
    decayedKeys.emplace(inputs, backward);

  auto put = [&](const Chunk &chunk, Index head, const Factors &factors) {
    auto putTerms = [&](const Terms &terms, Memory table, int64_t first) {
      for (auto [number, term] : llvm::enumerate(terms))
        store(term, table, locateTerm(chunk, head, first + int64_t(number)));
    };
    putTerms(factors.t, inverses, 0);
    putTerms(factors.p, scores, firstScore);
    for (auto [column, vector] : llvm::enumerate(kVectors))
      store(factors.*vector, vectors,
            locateVector(chunk, head, int64_t(column)));
    if (decayedKeys)
      return decayedKeys->put(chunk, head, factors);
    store(factors.decay, vectors, locateVector(chunk, head, kDecayColumn));
  };
  KernelOptions options = getOptions("delta_rule_prepare", size);
  options.stages = 1;
  sequences.launchOverChunks(
      options, size, op.getKeyHeads(), [&](Chunk chunk, Index keyHead) {
        sequences.dispatch(chunk.sequence, [&] {
          Keys keys = inputs.loadKeys(chunk, keyHead);
          RowScales scales = getScales(keys);
          Overlaps overlaps = computeOverlaps(keys);
          int64_t group = inputs.getGroupSize();
          loop(index(builder, group), 1, [&](Index member) {
            Index head = keyHead * group + member;
            Gates gates = inputs.getActivatedGates(chunk, head);
            put(chunk, head,
                decayedKeys
                    ? factorizeByChannel(keys, scales, gates, getPrecisions())
                    : factorize(scales, overlaps, Decays(gates.g), gates.beta,
                                getPrecisions()));
          });
        });
      });
}

std::pair<Tile, Decays> DeltaRuleWalks::getGates(const Chunk &chunk,
                                                 Index head) const {
  RoleScope role(host.getBuilder(), kGatesRole);
  Gates gates = inputs.getActivatedGates(chunk, head);
  // The fused backward divides by beta, and all walks must agree on the state.
  // Times a small gradient, this is still within the range of f32.
  constexpr double kLeastBeta = 0x1p-60;
  if (inputs.family.hasRoles)
    gates.beta = select(abs(gates.beta) < kLeastBeta, 0.0, gates.beta);
  return {gates.beta, Decays(gates.g)};
}

Step DeltaRuleWalks::getStep(const Chunk &chunk, Index head,
                             Factorizer factorizer) const {
  Builder &builder = host.getBuilder();
  if (inputs.family.hasRoles)
    tile::setRoles(
        getKernel(builder),
        getWalkRoles(schedule.getSlice(),
                     Narrowed::needsFactors(inputs.getOperandType())));
  Keys keys = inputs.loadKeys(chunk, head / inputs.getGroupSize());
  if (!inverses && op.hasChannelGates()) {
    Gates gates = inputs.getActivatedGates(chunk, head);
    return {keys,
            factorizeByChannel(keys, getScales(keys), gates, getPrecisions())};
  }
  if (!inverses) {
    auto [beta, decays] = getGates(chunk, head);
    RoleScope aux(builder, kAuxRole);
    RowScales scales = getScales(keys);
    Overlaps overlaps = computeOverlaps(keys);
    return {keys, factorizer(scales, overlaps, decays, beta, getPrecisions())};
  }

  auto getTerms = [&](Precision precision, Memory table, int64_t first) {
    Terms terms;
    for (int64_t number = 0; number < precision.terms; ++number)
      terms.push_back(load(table, locateTerm(chunk, head, first + number)));
    return terms;
  };
  Factors factors{.t = getTerms(getPrecisions().t, inverses, 0),
                  .p = getTerms(getPrecisions().p, scores, firstScore)};
  for (auto [column, vector] : llvm::enumerate(kVectors))
    factors.*vector = load(vectors, locateVector(chunk, head, int64_t(column)));
  if (decayedKeys) {
    decayedKeys->get(chunk, head, factors);
    return {keys, factors};
  }
  // Every token has it. Beside a segment's bounds, there are no registers for
  // an address of its own.
  const Sequence &sequence = chunk.sequence;
  factors.decay =
      segments ? maximum(load(vectors, locateVector(chunk, head, kDecayColumn)))
               : load(vectors, {sequence.batch, head,
                                sequence.start + chunk.position, kDecayColumn});
  return {keys, factors};
}

void DeltaRuleWalks::launch(
    StringRef name, function_ref<void(const Walk &)> body,
    function_ref<void(const Walk &, const Chunk &, Scalar)> padding) const {
  auto program = [&](const Segment &segment, Index head, Index slice) {
    Walk walk{segment, head, inputs.getValueColumns(slice)};
    auto pad = [&](Scalar fill) {
      int64_t size = schedule.getChunk();
      loop(segment.end - segment.begin, size, [&](Index offset) {
        padding(walk, {segment.sequence, segment.begin + offset, size}, fill);
      });
    };
    sequences.dispatch(
        segment.sequence, [&] { body(walk); },
        padding ? function_ref<void(Scalar)>(pad) : nullptr);
  };
  segments.launch(getOptions(name, schedule.getSlice()), op.getValueHeads(),
                  inputs.getSliceCount(), program);
}

Tile DeltaRuleWalks::forwards(
    const Segment &segment, Tile state,
    function_ref<Tile(const Chunk &, Tile)> visit) const {
  bool repeats = backward && !inputs.family.hasWarps;
  int64_t size = repeats ? kSimdStateChunk : schedule.getChunk();
  return loop(segment.end - segment.begin, size, state,
              [&](Index offset, Tiles carried) -> Tiles {
                return {visit({segment.sequence, segment.begin + offset, size},
                              carried[0])};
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
