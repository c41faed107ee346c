// Groups the stages of the chunked gated delta rule into kernels.
//
// A CPU has few cores, so one kernel does everything for a sequence and head.
// A GPU first computes the factors of all chunks in parallel ("prepare"), which
// leaves five products in each step of the serial walk ("scan").

#include "Algorithms.h"
#include "DeltaRuleStages.h"

#include <cmath>

using namespace mlir;

namespace gdn::build {
namespace {

/// The factors of all chunks, in memory. A token owns a row of each, so that
/// the size depends on the tokens alone, however they are cut.
class FactorTable {
public:
  FactorTable(Host &host, const Sequences &sequences, int64_t heads,
              int64_t chunk, Type operandType) {
    Index batch = sequences.getBatchSize(), tokens = sequences.getTokens();
    for (Memory *matrix : {&a, &p})
      *matrix = host.allocate({batch, heads, tokens, chunk}, operandType);
    for (Memory *vector : {&read, &query, &write, &decay})
      *vector =
          host.allocate({batch, heads, tokens}, host.getBuilder().getF32Type());
  }

  void put(const Chunk &chunk, Index head, const Factors &factors) const {
    Subscripts vector = getVector(chunk, head), matrix = getMatrix(chunk, head);
    store(factors.a, a, matrix);
    store(factors.p, p, matrix);
    store(factors.read, read, vector);
    store(factors.query, query, vector);
    store(factors.write, write, vector);
    store(factors.decay, decay, vector);
  }

  Factors get(const Chunk &chunk, Index head) const {
    Subscripts vector = getVector(chunk, head), matrix = getMatrix(chunk, head);
    const Sequence &sequence = chunk.sequence;
    return {
        load(a, matrix),
        load(p, matrix),
        load(read, vector),
        load(query, vector),
        load(write, vector),
        load(decay, {sequence.batch, head, sequence.start + chunk.position})};
  }

private:
  using Subscripts = SmallVector<Subscript, 4>;

  static Subscripts getVector(const Chunk &chunk, Index head) {
    return {chunk.sequence.batch, head, chunk.getRows()};
  }
  static Subscripts getMatrix(const Chunk &chunk, Index head) {
    return {chunk.sequence.batch, head, chunk.getRows(),
            Range{0, chunk.size, chunk.size}};
  }

  Memory a, p, read, query, write, decay;
};

class DeltaRuleBuilder {
public:
  DeltaRuleBuilder(Host &host, const Sequences &sequences,
                   ChunkGatedDeltaRuleOp op)
      : host(host), builder(host.getBuilder()), sequences(sequences), op(op),
        schedule(op.getScheduleAttr()),
        onCpu(schedule.getKind() == ScheduleKind::Simd),
        operandType(onCpu ? builder.getF32Type()
                          : op.getK().getType().getElementType()),
        groupSize(op.getValueHeads() / op.getKeyHeads()) {}

  void build() {
    for (Value operand : {op.getK(), op.getV(), op.getG(), op.getBeta()})
      sequences.requireSameTokens(operand);
    sequences.requireOneEach(op.getInitialState());
    output = host.allocateResult(
        op.getOutput(), {sequences.getBatchSize(), sequences.getTokens()});
    finalState = host.allocateResult(op.getFinalState(), sequences.getCount());

    Mode mode = op.getDeterminism().getMode();
    if (onCpu) {
      // Mirrored, the state is [K, V], and vectors run along V in all the large
      // products.
      launchScan({.name = "delta_rule", .mode = mode, .mirror = true},
                 [&](const Chunk &chunk, Index head, Keys keys) {
                   return getFactors(chunk, head, getOverlaps(keys));
                 });
      return;
    }

    // A warp owns 16 rows of every accumulator.
    FactorTable table(host, sequences, op.getValueHeads(), schedule.getChunk(),
                      operandType);
    launchPrepare({"delta_rule_prepare", mode, schedule.getChunk() / 16},
                  table);
    launchScan({"delta_rule_scan", mode, schedule.getSlice() / 16,
                schedule.getStages()},
               [&](const Chunk &chunk, Index head, Keys) {
                 return table.get(chunk, head);
               });
  }

private:
  struct Keys {
    Tile q, k;
  };
  using FactorSource = function_ref<Factors(const Chunk &, Index head, Keys)>;

  Range getKeyColumns() {
    return {0, getTileSize(schedule.getKind(), op.getKeySize()),
            op.getKeySize()};
  }

  Keys loadKeys(const Chunk &chunk, Index keyHead) {
    auto loadFrom = [&](Value tensor) {
      return load(host.get(tensor), {chunk.sequence.batch, chunk.getRows(),
                                     keyHead, getKeyColumns()})
          .to(operandType);
    };
    return {loadFrom(op.getQ()), loadFrom(op.getK())};
  }

  Overlaps getOverlaps(Keys keys) {
    Scalar scale = op.getScale()
                       ? host.get(op.getScale())
                       : filled(builder, {}, builder.getF32Type(),
                                1 / std::sqrt(double(op.getKeySize())));
    return computeOverlaps(keys.q, keys.k, scale, op.getQkL2norm());
  }

  /// Loads and activates the gate and beta of one value head.
  Factors getFactors(const Chunk &chunk, Index head, const Overlaps &overlaps) {
    auto loadPerToken = [&](Value tensor) {
      return load(host.get(tensor),
                  {chunk.sequence.batch, chunk.getRows(), head})
          .toF32();
    };
    auto loadPerHead = [&](Value tensor) {
      return load(host.get(tensor), {head}).toF32();
    };

    Tile g = loadPerToken(op.getG()), beta = loadPerToken(op.getBeta());
    if (op.getDtBias())
      g = g + loadPerHead(op.getDtBias());
    if (op.getALog())
      g = softplus(g) * -exp(loadPerHead(op.getALog()));
    if (op.getBetaSigmoid())
      beta = sigmoid(beta) * (op.getAllowNegEigval() ? 2.0 : 1.0);

    Index tokens = min(chunk.getRemaining(), chunk.size);
    Tile exists = iota(builder, chunk.size) < tokens.to(builder.getI32Type());
    return factorize(overlaps, select(exists, g, 0.0),
                     select(exists, beta, 0.0), operandType);
  }

  void launchPrepare(const KernelOptions &options, const FactorTable &table) {
    auto prepare = [&](Chunk chunk, Index keyHead) {
      sequences.dispatch(chunk.sequence, [&] {
        Overlaps overlaps = getOverlaps(loadKeys(chunk, keyHead));
        loop(index(builder, groupSize), 1, [&](Index member) {
          Index head = keyHead * groupSize + member;
          table.put(chunk, head, getFactors(chunk, head, overlaps));
        });
      });
    };
    sequences.launchOverChunks(options, schedule.getChunk(), op.getKeyHeads(),
                               prepare);
  }

  /// The rows of Z are independent, so a program takes a slice of them.
  void launchScan(const KernelOptions &options, FactorSource factorSource) {
    int64_t size = schedule.getSlice(), valueSize = op.getValueSize();
    int64_t slices = llvm::divideCeilSigned(valueSize, size);
    host.launch(options, {slices, op.getValueHeads(), sequences.getSpanCount()},
                [&] {
                  Index first = slices == 1 ? index(builder, 0)
                                            : host.getProgramId(0) * size;
                  Range slice{first, size, size};
                  if (valueSize % size != 0)
                    slice.valid = valueSize - first;
                  scan(sequences.get(host.getProgramId(2)),
                       host.getProgramId(1), slice, factorSource);
                });
  }

  void scan(const Sequence &sequence, Index head, const Range &slice,
            FactorSource factorSource) {
    int64_t size = schedule.getChunk();
    auto getValues = [&](Index position) -> SmallVector<Subscript, 4> {
      return {sequence.batch, Chunk{sequence, position, size}.getRows(), head,
              slice};
    };
    SmallVector<Subscript, 4> state{sequence.number, head, slice,
                                    getKeyColumns()};
    if (!op.getStateVFirst())
      std::swap(state[2], state[3]);
    auto orient = [&](Tile z) { return op.getStateVFirst() ? z : z.t(); };

    auto step = [&](Index position, Tiles z) -> Tiles {
      Chunk chunk{sequence, position, size};
      Keys keys = loadKeys(chunk, head / groupSize);
      Tile v = load(host.get(op.getV()), getValues(position));
      Step next =
          advance(z[0], keys.q, keys.k, v, factorSource(chunk, head, keys));
      store(next.output.t(), output, getValues(position));
      return {next.state};
    };
    auto walk = [&] {
      Tile z = op.getInitialState()
                   ? orient(load(host.get(op.getInitialState()), state)).toF32()
                   : filled(builder, {slice.size, getKeyColumns().size},
                            builder.getF32Type(), 0.0);
      z = loop(sequence.length, size, z, step)[0];
      if (finalState)
        store(orient(sequences.orNan(z)), finalState, state);
    };
    sequences.dispatch(sequence, walk, [&](Scalar fill) {
      loop(sequence.length, size,
           [&](Index position) { store(fill, output, getValues(position)); });
    });
  }

  Host &host;
  Builder &builder;
  const Sequences &sequences;
  ChunkGatedDeltaRuleOp op;
  ScheduleAttr schedule;
  bool onCpu;
  /// A CPU gains nothing from narrow operands.
  Type operandType;
  int64_t groupSize;
  Memory output, finalState;
};

} // namespace

void lower(Host &host, const Sequences &sequences, ChunkGatedDeltaRuleOp op) {
  DeltaRuleBuilder(host, sequences, op).build();
}

} // namespace gdn::build
