// The norms along the last dimension. A program walks a chunk of the tokens of
// one head, a row at a time, so it reads and writes each element once. A row
// that is wider than a slice is shared out over programs, and a first kernel
// then finds its sums.

#include "Algorithms.h"
#include "Sums/RowSum.h"

#include "llvm/ADT/StringMap.h"

using namespace mlir;

namespace gdn::build {
namespace {

/// The elements of each tensor that a program asks for before it uses any.
constexpr int64_t kElementsAhead = 512, kMostRowsAhead = 4;
/// The most sums that a formula takes along a row.
constexpr int64_t kMaxSums = 2;

/// One slice of a row, for a formula to work on.
struct Row {
  /// An operand, by its public name, in f32.
  Tile operator[](StringRef name) const { return operands.at(name).toF32(); }

  /// Over the whole row. No sum's terms may depend on another sum.
  Scalar sum(Tile slice) {
    int64_t number = std::ssize(terms);
    terms.push_back(slice);
    if (!knownSums)
      return build::sum(slice);
    return load(knownSums, {select(exists, token, 0), head, number});
  }

  /// `result` may be absent.
  void write(Tile tile, Memory result) const {
    if (result && mayWrite)
      store(tile, result, {token, head, onlyIf(exists, columns)});
  }

  /// `token` counts through the whole batch.
  Index token, head;
  Scalar exists;
  Range columns;
  llvm::StringMap<Tile> operands;
  Memory knownSums;
  bool mayWrite = true;
  Tiles terms;
  /// What the row adds to the gradient of the weight.
  Tile dWeight;
};

using Formula = function_ref<void(Row &)>;

class RowWalker {
public:
  RowWalker(Host &host, const Sequences &sequences, NormOperator op)
      : host(host), builder(host.getBuilder()), sequences(sequences), op(op),
        slice(Operator(op).getScheduleAttr().getSlice()),
        tokens(sequences.getBatchSize() * sequences.getTokens()) {
    for (Value operand : op->getOperands())
      if (auto type = dyn_cast<ShapedType>(operand.getType());
          type && type.getRank() == 4 && operand != op.getInput())
        sequences.requireSameTokens(operand);
  }

  Scalar getEps() {
    return op.getEps() ? host.get(op.getEps())
                       : filled(builder, {}, builder.getF32Type(),
                                NormOperator::kDefaultEps);
  }

  /// As [B * T, H, D]. `result` may be absent.
  Memory allocate(Value result) {
    Memory whole = host.allocateResult(
        result, {sequences.getBatchSize(), sequences.getTokens()});
    if (!whole)
      return {};
    SmallVector<ReassociationIndices> groups{{0, 1}, {2}, {3}};
    return {builder,
            memref::CollapseShapeOp::create(builder, whole.getValue(), groups)};
  }

  void launch(StringRef name, Formula formula, Memory dWeight = {}) {
    int64_t slices = llvm::divideCeilSigned(op.getSize(), slice);
    Memory sums = slices == 1 ? Memory() : findSums(name, formula);
    int64_t chunk =
        dWeight ? RowSum::kRows : Operator(op).getScheduleAttr().getChunk();
    Index chunks = ceilDiv(tokens, chunk);
    std::optional<RowSum> total;
    if (dWeight)
      total.emplace(host, getMode(), chunks * op.getHeads(), dWeight);
    int64_t ahead = std::min<int64_t>(
        llvm::bit_floor(uint64_t(kElementsAhead / slice)), kMostRowsAhead);
    // The words of a wide slice leave no registers for a second row.
    if (total && slice > kElementsAhead / kMostRowsAhead)
      ahead = 1;
    auto program = [&] {
      Index first = host.getProgramId(2) * chunk;
      Index count = min(tokens - first, chunk);
      Row shared = startRow(slices == 1 ? index(builder, 0)
                                        : host.getProgramId(1) * slice);
      shared.knownSums = sums;
      auto advance = [&](Index step, Tiles share) {
        SmallVector<Row, kMostRowsAhead> rows;
        for (int64_t u = 0; u < ahead; ++u)
          rows.push_back(loadRow(shared, first + step + u, step + u < count));
        for (Row &row : rows) {
          formula(row);
          if (total)
            share = total->add(share, select(row.exists, row.dWeight, 0.0));
        }
        return share;
      };
      Tiles share =
          loop(count, ahead, total ? total->start(slice) : Tiles(), advance);
      if (total)
        total->store(share, host.getProgramId(2) * op.getHeads() + shared.head,
                     shared.columns);
    };
    host.launch({name, getMode()}, {op.getHeads(), slices, chunks}, program);
    if (total)
      total->finish(name);
  }

private:
  Mode getMode() { return Operator(op).getDeterminism().getMode(); }

  /// What the rows of a program share, from the column `first` on.
  Row startRow(Index first) {
    Row row{.head = host.getProgramId(0),
            .columns = {first, slice, op.getSize() - first}};
    for (auto [field, operand, dims] : getFieldValues(op))
      if (!field->isResult && dims.size() == 1)
        row.operands[field->name] = load(host.get(operand), {row.columns});
    return row;
  }

  Row loadRow(Row row, Index token, Scalar exists) {
    row.token = token;
    row.exists = exists;
    Index batch = token / sequences.getTokens();
    Index position = token - batch * sequences.getTokens();
    for (auto [field, operand, dims] : getFieldValues(op))
      if (!field->isResult && dims.size() == 4)
        row.operands[field->name] =
            load(host.get(operand),
                 {batch, position, row.head, onlyIf(exists, row.columns)});
    return row;
  }

  /// Of all that `formula` computes, only the terms of its sums are kept.
  Memory findSums(StringRef name, Formula formula) {
    Type f32 = builder.getF32Type();
    Memory sums = host.allocate({tokens, op.getHeads(), kMaxSums}, f32);
    auto program = [&] {
      Index token = host.getProgramId(2);
      auto addSlice = [&](Index first, Tiles totals) {
        Row row = loadRow(startRow(first), token, token < tokens);
        row.mayWrite = false;
        formula(row);
        for (auto [number, terms] : enumerate(row.terms))
          totals[number] = totals[number] + terms;
        return totals;
      };
      Tiles zeros(kMaxSums, filled(builder, slice, f32, 0.0));
      Tiles totals = loop(index(builder, op.getSize()), slice, zeros, addSlice);
      for (int64_t k = 0; k < kMaxSums; ++k)
        store(sum(totals[k]), sums,
              {token, host.getProgramId(0), Range{k, tile::kSizeMultiple, 1}});
    };
    host.launch({(name + "_sums").str(), getMode()}, {op.getHeads(), 1, tokens},
                program);
    return sums;
  }

  Host &host;
  Builder &builder;
  const Sequences &sequences;
  NormOperator op;
  int64_t slice;
  Index tokens;
};

} // namespace

void lower(Host &host, const Sequences &sequences, L2NormOp op) {
  RowWalker walker(host, sequences, op);
  Memory output = walker.allocate(op.getOutput());
  walker.launch("l2norm", [&](Row &row) {
    Tile x = row["x"];
    row.write(x * rsqrt(row.sum(x * x) + walker.getEps()), output);
  });
}

/// With r the forward's factor, dx = r (dy - x r^2 (x . dy)).
void lower(Host &host, const Sequences &sequences, L2NormBackwardOp op) {
  RowWalker walker(host, sequences, op);
  Memory dInput = walker.allocate(op.getAllGradients().input);
  walker.launch("l2norm_backward", [&](Row &row) {
    Tile x = row["x"], dy = row["dy"];
    Scalar squares = row.sum(x * x) + walker.getEps();
    row.write((dy - x * (row.sum(x * dy) / squares)) * rsqrt(squares), dInput);
  });
}

void lower(Host &host, const Sequences &sequences, GatedRmsNormOp op) {
  RowWalker walker(host, sequences, op);
  Memory output = walker.allocate(op.getOutput());
  double size = NormOperator(op).getSize();
  walker.launch("gated_norm", [&](Row &row) {
    Tile x = row["x"], z = row["gate"];
    Scalar r = rsqrt(row.sum(x * x) * (1 / size) + walker.getEps());
    Tile a = op.getSigmoid() ? sigmoid(z) : silu(z);
    row.write(x * r * row["weight"] * a, output);
  });
}

/// With n = r x the normed row, and a the activated gate z:
///
///   dn = dy weight a        dx = r (dn - n mean(dn n))
///   dz = dy weight n a'     dweight = sum over rows of dy n a
void lower(Host &host, const Sequences &sequences, GatedRmsNormBackwardOp op) {
  RowWalker walker(host, sequences, op);
  auto used = op.getUsedGradients();
  Memory dInput = walker.allocate(used.input);
  Memory dGate = walker.allocate(used.gate);
  double size = NormOperator(op).getSize();
  auto differentiate = [&](Row &row) {
    Tile x = row["x"], z = row["gate"], dy = row["dy"], s = sigmoid(z);
    Tile a = op.getSigmoid() ? s : z * s;
    Tile slope = op.getSigmoid() ? s * (1.0 - s) : fma(a, 1.0 - s, s);
    Tile weighted = dy * row["weight"], dn = weighted * a;
    Scalar r = rsqrt(row.sum(x * x) * (1 / size) + walker.getEps());
    Tile n = x * r;
    row.write((dn - n * (row.sum(dn * x) * r * (1 / size))) * r, dInput);
    row.write(weighted * n * slope, dGate);
    row.dWeight = dy * n * a;
  };
  walker.launch("gated_norm_backward", differentiate,
                host.allocateResult(used.weight, {}));
}

} // namespace gdn::build
