// The gated delta rule, token by token. A program holds a slice of one state
// for the whole call, and a step depends on nothing but that state and its
// token. So the bits are the same wherever the calls are cut.

#include "Algorithms.h"
#include "Batch/StatePool.h"
#include "DeltaRule/Inputs.h"

using namespace mlir;

namespace gdn::build {
namespace {

/// One token of one value head, activated and in f32. `q` includes the scale.
struct Token {
  Tile q, k, v;
  /// A scalar, or one for each channel.
  Tile decay;
  Scalar beta;
};

/// Z = decay Z + outer(beta (v - decay Z k), k), for the state Z as [V, K].
Tile advance(Tile z, const Token &token) {
  bool byChannel = !token.decay.getShape().empty();
  Tile known = byChannel ? sum(scaleColumns(z, token.k * token.decay))
                         : sum(scaleColumns(z, token.k)) * token.decay;
  Tile delta = (token.v - known) * token.beta;
  return fma(rows(delta, z.getShape()[1]), columns(token.k, z.getShape()[0]),
             byChannel ? scaleColumns(z, token.decay) : z * token.decay);
}

class RecurrentBuilder {
public:
  RecurrentBuilder(Host &host, const Sequences &sequences,
                   RecurrentGatedDeltaRuleOp op)
      : host(host), sequences(sequences), op(op), inputs(host, sequences, op),
        pool(host, sequences, op.getPool(), op.getSlots()),
        output(host.allocateResult(
            op.getOutput(), {sequences.getBatchSize(), sequences.getTokens()})),
        finalState(
            host.allocateResult(op.getFinalState(), sequences.getCount())) {}

  void build() {
    ScheduleAttr schedule = op.getScheduleAttr();
    // The two layouts of the state give the same bits. A GPU brings them to
    // one. A CPU works on either as it lies, since it sums rows and columns in
    // one order.
    KernelOptions options{.name = "delta_rule_recurrent",
                          .mode = op.getDeterminism().getMode(),
                          .warps = getWarps(schedule),
                          .stages = schedule.getStages(),
                          .mirror = !inputs.family.hasWarps &&
                                    inputs.layout.needsMirror()};
    host.launch(
        options,
        {inputs.getSliceCount(), op.getValueHeads(), sequences.getSpanCount()},
        [&] {
          run({sequences.get(host.getProgramId(2)), host.getProgramId(1),
               inputs.getValueColumns(host.getProgramId(0))});
        });
  }

private:
  /// What one program works on.
  struct Part {
    Sequence sequence;
    Index head;
    Range slice;

    /// The token's subscripts in `v` and in the output.
    SmallVector<Subscript, 4> getValues(Index position) const {
      return {sequence.batch, sequence.start + position, head, slice};
    }
  };

  /// Each warp activates the token anew, so they are few: a thread holds 64
  /// floats of the state.
  int64_t getWarps(ScheduleAttr schedule) {
    if (!inputs.family.hasWarps)
      return 1;
    int64_t floats = schedule.getSlice() * inputs.getKeyColumns().size;
    return std::clamp<int64_t>(floats / (int64_t(32) * 64), 1, 16);
  }

  void run(const Part &part) {
    auto fill = [&](Scalar value) {
      loop(part.sequence.length, 1, [&](Index position) {
        store(value, output, part.getValues(position));
      });
    };
    auto update = [&](Index slot) {
      Range keys = inputs.getKeyColumns();
      auto at = [&](Memory states) {
        return inputs.layout.locate(states, {slot, part.head});
      };
      if (Memory states = host.get(op.getPool()))
        return when(0 < part.sequence.length, [&] {
          at(states).store(walk(part, at(states)), part.slice, keys);
        });
      Tile z = walk(part, at(host.get(op.getInitialState())));
      at(finalState).store(sequences.orNan(z), part.slice, keys);
    };
    pool.dispatch(part.sequence, update, fill);
  }

  /// Writes the sequence's output, and returns its last state.
  Tile walk(const Part &part, const StoredMatrix &first) {
    auto step = [&](Index position, Tiles z) -> Tiles {
      Token token = loadToken(part, position);
      Tile next = advance(z[0], token);
      store(sum(scaleColumns(next, token.q)), output, part.getValues(position));
      return {next};
    };
    Tiles z{first.load(part.slice, inputs.getKeyColumns())};
    Index begin = index(host.getBuilder(), 0);
    // A GPU would wait for the state before the loop, and only then fetch the
    // token. A pool's sequences are not empty, so theirs can be fetched beside
    // it.
    if (inputs.family.hasWarps && op.getPool()) {
      z = step(begin, z);
      begin = begin + 1;
    }
    return loop(begin, part.sequence.length, 1, z, step)[0];
  }

  /// All its loads come first, so that a GPU waits for them once.
  Token loadToken(const Part &part, Index position) {
    Index batch = part.sequence.batch, row = part.sequence.start + position;
    auto loadKey = [&](Value tensor) {
      return load(host.get(tensor),
                  {batch, row, part.head / inputs.getGroupSize(),
                   inputs.getKeyColumns()});
    };
    auto loadGate = [&](Value tensor) {
      SmallVector<Subscript, 4> at{batch, row, part.head};
      if (cast<ShapedType>(tensor.getType()).getRank() == 4)
        at.emplace_back(inputs.getKeyColumns());
      return load(host.get(tensor), at);
    };
    auto normalize = [&](Tile x) {
      return op.getQkL2norm() ? x * inverseNorm(x) : x;
    };
    Tile q = loadKey(op.getQ()), k = loadKey(op.getK());
    Tile v = load(host.get(op.getV()), part.getValues(position));
    Tile g = loadGate(op.getG()), beta = loadGate(op.getBeta());
    Tile decay = exp(inputs.activateGate(g.toF32(), part.head));
    return {.q = normalize(q.toF32()) * inputs.getScale(),
            .k = normalize(k.toF32()),
            .v = v.toF32(),
            .decay = decay,
            .beta = inputs.activateBeta(beta.toF32())};
  }

  Host &host;
  const Sequences &sequences;
  RecurrentGatedDeltaRuleOp op;
  DeltaRuleInputs inputs;
  StatePool pool;
  Memory output, finalState;
};

} // namespace

void lower(Host &host, const Sequences &sequences,
           RecurrentGatedDeltaRuleOp op) {
  RecurrentBuilder(host, sequences, op).build();
}

} // namespace gdn::build
