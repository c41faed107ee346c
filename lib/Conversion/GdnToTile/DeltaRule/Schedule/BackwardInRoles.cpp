// Under `wgmma`, the block that carries dZ backwards also differentiates each
// chunk, so only Z and U pass through global memory.
//
// The formulas are those of Math/Gradients.h, with two changes. The rows'
// scales go into F and E, so one copy of each in shared memory serves both its
// products. And V is not read again, since
//
//   dbeta = rowsum(W * U) / beta
//
// Where beta is zero, the first walk records what the token would have written
// with a beta of one, and keeps that from the state and from later tokens.

#include "DeltaRule/Math/Gradients.h"
#include "DeltaRule/Schedule/Backward.h"
#include "DeltaRule/Schedule/Roles.h"

using namespace mlir;

namespace gdn::build {
namespace {

/// Beside all of dZ, four warps have registers for the work on so many rows.
constexpr int64_t kPartRows = 64;

Tile oneWhereZero(Tile beta) { return select(equal(beta, 0.0), 1.0, beta); }

/// `factors`, but zero for the tokens that write nothing.
Tile ofWriters(Tile factors, Tile beta) {
  return select(equal(beta, 0.0), 0.0, factors);
}

/// Some of the V columns in a chunk.
struct Part {
  /// [V, K]: Z before the chunk, and dZ after it.
  Tile state, dState;
  /// [C, V].
  Tile u, w, dOutput;
};

/// The stages of one chunk's gradients, each in its role. dq and dk come out
/// with their rows scaled.
struct Stages {
  Keys keys;
  RowScales scales;
  Decays decays;
  Factors factors;
  SmallVector<Part, 2> parts;

  Builder &getBuilder() const { return keys.k.getBuilder(); }
  Tile narrow(Tile x) const { return x.to(keys.k.getElementType()); }

  /// The sum over V of `lhs` times `rhs`.
  Tile contract(Tile Part::*lhs, Tile Part::*rhs) const {
    Tile total;
    for (const Part &part : parts)
      total = dot(part.*lhs, rhs == &Part::u ? part.u.t() : part.*rhs, total);
    return total;
  }

  /// `products` times G and the keys' scales.
  Tile weigh(Tile products) const {
    return products * again(getBuilder(), [&] {
             return scaleColumns(decays.getMatrix(),
                                 ofWriters(scales.key, factors.beta));
           });
  }

  /// F, and the paths through it for the gate's gradient.
  std::pair<Tile, Tile> findScores() const {
    RoleScope role(getBuilder(), kPairsRole);
    Tile f = weigh(contract(&Part::dOutput, &Part::u));
    f = lowerPart(scaleRows(f, scales.query));
    Tile narrowed = narrow(f);
    Tile qk = again(getBuilder(), [&] { return computeOverlaps(keys).qk; });
    return {narrowed, setAside(f * qk)};
  }

  QueryGradient differentiateQueries(Tile f) const {
    RoleScope role(getBuilder(), kKeysRole);
    Tile dq = scaleRows(contract(&Part::dOutput, &Part::state), factors.query);
    Tile fromState = dotRowsAgain(keys.q, dq);
    return {dot(f, keys.k, dq), fromState};
  }

  /// E, the paths through it, and rowsum(W * U).
  std::tuple<Tile, Tile, Tile> findOverlaps(Tile paths) const {
    RoleScope role(getBuilder(), kPairsRole);
    Tile products = contract(&Part::w, &Part::u);
    Tile token = iota(getBuilder(), products.getShape()[0]);
    Tile diagonal =
        sum(select(equal(rows(token), columns(token)), products, 0.0));
    Tile e = scaleRows(weigh(products), -factors.beta * scales.key);
    e = strictLowerPart(e);
    Tile narrowed = narrow(e);
    Tile kk = again(getBuilder(), [&] { return computeOverlaps(keys).kk; });
    return {narrowed, strictLowerPart(paths + e * kk), diagonal};
  }

  /// The states' share in dk, and the paths from Z and to the next Z.
  std::tuple<Tile, Tile, Tile> differentiateThroughStates() const {
    RoleScope role(getBuilder(), kKeysRole);
    Tile dk = scaleRows(contract(&Part::u, &Part::dState),
                        ofWriters(factors.write, factors.beta));
    Tile written = dotRowsAgain(keys.k, dk);
    // There is no room for two accumulators.
    Tile kept = setAside(narrow(dk));
    dk = scaleRows(contract(&Part::w, &Part::state),
                   -factors.beta * factors.read);
    Tile read = dotRowsAgain(keys.k, dk);
    return {dk + kept.toF32(), read, written};
  }
};

class BackwardInRoles : DeltaRuleBackward {
public:
  using DeltaRuleBackward::DeltaRuleBackward;

  void build() {
    if (results.needStates())
      recordStates(size, [&](const Chunk &chunk, Index head) {
        return getRecordingStep(chunk, head);
      });
    shares = {allocateShares(results.q), allocateShares(results.k)};
    walks.launch(
        "delta_rule_scan_back", [&](const Walk &walk) { scanBack(walk); },
        [&](const Walk &walk, const Chunk &chunk, Scalar fill) {
          storeIfWanted(fill, results.v, chunk.at(walk.head, walk.slice));
          results.padGates(chunk, walk.head, fill);
          if (!isGrouped())
            results.padKeys(chunk, walk.head, fill);
        });
    if (isGrouped() && (results.q || results.k))
      launchGroupSums();
    results.finish();
  }

private:
  bool isGrouped() const { return inputs.getGroupSize() > 1; }

  Memory allocateShares(Memory result) {
    if (!result || !isGrouped())
      return result;
    return host.allocate({sequences.getBatchSize(), sequences.getTokens(),
                          op.getValueHeads(), op.getKeySize()},
                         result.getElementType());
  }

  /// It gives the state the same bits as any other walk's step.
  Step getRecordingStep(const Chunk &chunk, Index head) {
    walks.declareRoles();
    Keys keys = inputs.loadKeys(chunk, head / inputs.getGroupSize());
    auto [beta, decays] = walks.getGates(chunk, head);
    RoleScope role(builder, kAuxRole);
    RowScales scales = walks.getScales(keys);
    Overlaps overlaps = computeOverlaps(keys);
    overlaps.kk = select(equal(columns(beta), 0.0), 0.0, overlaps.kk);
    Factors factors = factorize(scales, overlaps, decays, oneWhereZero(beta),
                                walks.getPrecisions());
    factors.write = ofWriters(factors.write, beta);
    return {keys, factors};
  }

  void scanBack(const Walk &walk) {
    tile::setRoles(getKernel(builder), kGradientRoles);
    SmallVector<Walk, 2> parts;
    Tiles dStates;
    for (int64_t first = 0; first < op.getValueSize(); first += kPartRows) {
      parts.push_back({walk.segment, walk.head, {first, kPartRows, kPartRows}});
      dStates.push_back(
          ends.loadGradient(parts.back(), host.get(op.getDFinalState())));
    }
    dStates = walks.backwards(walk.segment, dStates,
                              [&](const Chunk &chunk, Tiles dz) {
                                return retreat(parts, chunk, dz);
                              });
    for (auto [part, dState] : llvm::zip_equal(parts, dStates))
      ends.storeAtEnd(part, Side::Before, dState, results.initialState);
  }

  /// Loads a chunk, and finds its factors.
  Stages prepare(ArrayRef<Walk> walkParts, const Chunk &chunk) {
    Index head = walkParts.front().head;
    SmallVector<Part, 2> parts;
    for (const Walk &walk : walkParts) {
      RoleScope role(builder, kValuesRole);
      Part &part = parts.emplace_back();
      if (results.needStates()) {
        part.state = states.get(chunk, head, walk.slice).values;
        part.u = written.get(chunk, head, walk.slice).values.t();
      }
      part.dOutput = loadValues(op.getDOutput(), chunk, head, walk.slice);
    }
    Keys keys = inputs.loadKeys(chunk, head / inputs.getGroupSize());
    auto [beta, decays] = walks.getGates(chunk, head);
    std::optional<RoleScope> role(std::in_place, builder, kKeysRole);
    RowScales scales = walks.getScales(keys);
    role.emplace(builder, kPairsRole);
    Factors factors = factorize(scales, computeOverlaps(keys), decays, beta,
                                walks.getPrecisions());
    return {keys, scales, decays, factors, parts};
  }

  Tiles retreat(ArrayRef<Walk> walkParts, const Chunk &chunk, Tiles dStates) {
    Stages stages = prepare(walkParts, chunk);
    Step step{stages.keys, stages.factors};
    std::optional<RoleScope> role(std::in_place, builder, kStateRole);
    Tile carried;
    for (auto [part, dz] : llvm::zip_equal(stages.parts, dStates)) {
      if (!part.state)
        break;
      Tile products = dotRows(part.state, dz);
      carried = carried ? carried + products : products;
    }
    for (auto [part, dz] : llvm::zip_equal(stages.parts, dStates))
      dz = again(builder, [&] {
        Narrowed leaving = step.narrow(dz);
        Tile wT = step.solveBack(leaving, part.dOutput);
        part.dState = leaving.get().values;
        part.w = stages.narrow(wT.t());
        return step.carryBack(dz, part.dOutput, step.differentiateValues(wT));
      });
    role.reset();
    if (results.needStates())
      differentiate(stages, chunk, walkParts.front().head, carried);
    // From W as it was handed over: there is no shared memory to transpose dV.
    role.emplace(builder, kPairsRole);
    for (auto [walk, part] : llvm::zip_equal(walkParts, stages.parts))
      storeIfWanted(scaleRows(part.w.toF32(), stages.factors.beta), results.v,
                    chunk.at(walk.head, walk.slice));
    return dStates;
  }

  /// `carried` is rowsum(Z * dZ).
  void differentiate(const Stages &stages, const Chunk &chunk, Index head,
                     Tile carried) {
    auto [q, k] = stages.keys;
    auto put = [&](Tile x, Tile gradient, Memory share) {
      RoleScope role(builder, kKeysRole);
      if (op.getQkL2norm())
        gradient = differentiateNorm(x, gradient);
      storeIfWanted(gradient, share, chunk.at(head, inputs.getKeyColumns()));
    };
    auto [f, scorePaths] = stages.findScores();
    QueryGradient queries = stages.differentiateQueries(f);
    put(q, queries.dq, shares.q);

    auto [e, paths, diagonal] = stages.findOverlaps(scorePaths);
    auto [dk, read, toState] = stages.differentiateThroughStates();
    std::optional<RoleScope> role(std::in_place, builder, kKeysRole);
    Tile fromState = queries.fromState + read;
    put(k, dot(e.t(), k, dot(e, k, dot(f.t(), q, dk))), shares.k);

    role.emplace(builder, kPairsRole);
    Tile dg = sumAcross(paths, fromState, toState, k.getElementType());
    role.emplace(builder, tile::kStoreRole);
    results.storeGates(chunk, head,
                       {.g = dg + sum(carried) * stages.decays.whole,
                        .beta = diagonal / oneWhereZero(stages.factors.beta)});
  }

  void launchGroupSums() {
    constexpr int64_t kWarps = 4;
    Range columns = inputs.getKeyColumns();
    auto addUp = [&](const Chunk &chunk, Index keyHead, Memory share,
                     Memory result) {
      auto add = [&](Index head, Tile total) {
        return total + load(share, chunk.at(head, columns)).toF32();
      };
      if (result)
        store(sumOverGroup(keyHead, add), result, chunk.at(keyHead, columns));
    };
    sequences.launchOverChunks(
        {"delta_rule_groups", op.getDeterminism().getMode(), kWarps}, size,
        op.getKeyHeads(), [&](Chunk chunk, Index keyHead) {
          sequences.dispatch(
              chunk.sequence,
              [&] {
                addUp(chunk, keyHead, shares.q, results.q);
                addUp(chunk, keyHead, shares.k, results.k);
              },
              [&](Scalar fill) { results.padKeys(chunk, keyHead, fill); });
        });
  }

  /// Each value head's dq and dk.
  Keys shares;
};

} // namespace

void lowerBackwardInRoles(Host &host, const Sequences &sequences,
                          GatedDeltaRuleBackwardOp op) {
  BackwardInRoles(host, sequences, op).build();
}

} // namespace gdn::build
