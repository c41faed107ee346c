// tile.decayed_dot and its backward for tensor cores, by halving.

#include "Builder/Tags.h"
#include "Decays/GateSums.h"

#include "gdn/Conversion/GdnToTile/Passes.h"

#include "mlir/IR/Matchers.h"

namespace gdn {
#define GEN_PASS_DEF_EXPANDDECAYEDDOTS
#include "gdn/Conversion/GdnToTile/Passes.h.inc"
} // namespace gdn

using namespace mlir;
using namespace gdn;
using namespace gdn::build;

namespace {

/// Blocks of two halves, with a pivot between them. Each pair of tokens lies
/// across the pivot of exactly one level.
struct Level {
  Level(int64_t size, Index number) {
    build::Builder &builder = number.getBuilder();
    Scalar half = 1 << number.to(builder.getI32Type());
    Tile token = iota(builder, size), pivot = (token | half) & (0 - half);
    toPivot = {pivot, token + 1};
    Tile ownHalf = token >> number.to(builder.getI32Type());
    partners =
        equal(rows(ownHalf), columns(select(token < pivot, ownHalf + 1, -1)));
  }

  /// The gates between a token and its pivot, whichever comes first.
  TokenRanges toPivot;
  /// Whether a row is in a late half, and a column in its early half.
  Tile partners;
};

Tiles forEachLevel(int64_t size, ArrayRef<Tile> initial,
                   function_ref<Tiles(const Level &, Tiles)> body) {
  Index levels =
      index(initial[0].getBuilder(), int64_t(llvm::Log2_64_Ceil(size)));
  return loop(levels, 1, initial, [&](Index number, Tiles carried) {
    return body(Level(size, number), carried);
  });
}

/// Gates that have one already stay the same value, whose sums others can
/// share.
Tile withFloor(Tile gates) {
  auto floored = gates.getValue().getDefiningOp<arith::MaximumFOp>();
  APFloat floor(0.0);
  bool hasOne = floored &&
                matchPattern(floored.getRhs(), m_ConstantFloat(&floor)) &&
                floor.convertToDouble() >= kLowestGate;
  return hasOne ? gates : max(gates, kLowestGate);
}

Tile getDiagonalMask(build::Builder &builder, int64_t size) {
  Tile token = iota(builder, size);
  return equal(rows(token), columns(token));
}

/// An operand of the forward. If it is rounded, a power of two for each row
/// first brings it into the range of f16.
class Rows {
public:
  Rows(Tile given, bool rounded) : x(given) {
    if (!rounded)
      return;
    // This leaves room for a gate that is slightly positive.
    constexpr double kRoom = 128;
    Type type = x.getBuilder().getF16Type();
    factors = Narrowed(x, type).get().factors * kRoom;
    x = setAside(scaleRows(x, 1.0 / factors).to(type));
  }

  /// A GPU multiplies two pairs of f16 in one instruction.
  Tile times(Tile decays) const {
    Type type = x.getElementType();
    return (x.toF32() * decays.to(type).toF32()).to(type);
  }

  /// What undoes the powers of two.
  Tile factors;

private:
  Tile x;
};

Tiles wrap(build::Builder &builder, ValueRange values) {
  return llvm::map_to_vector(values,
                             [&](Value value) { return Tile(builder, value); });
}

Tiles expand(build::Builder &builder, tile::DecayedDotOp op) {
  Tiles lhs = wrap(builder, op.getLhs());
  Tile rhs(builder, op.getRhs());
  int64_t size = rhs.getShape()[0];
  GateSums gates(withFloor({builder, op.getGates()}), op.getRounded());
  Tiles own = llvm::map_to_vector(lhs, [&](Tile x) { return dotRows(x, rhs); });
  Rows keys(rhs, op.getRounded());
  auto others = llvm::map_to_vector<2>(
      lhs, [&](Tile x) { return Rows(x, op.getRounded()); });

  Tile zeros = filled(builder, {size, size}, builder.getF32Type(), 0.0);
  auto addLevel = [&](const Level &level, Tiles products) {
    Tile decays = gates.getDecays(level.toPivot);
    Tile early = keys.times(decays).t();
    // Nothing would remove a product that only the loop uses.
    for (auto [x, product, result] :
         llvm::zip_equal(others, products, op.getProducts()))
      if (!result.use_empty())
        product = select(level.partners, dot(x.times(decays), early), product);
    return products;
  };
  Tiles products = forEachLevel(size, Tiles(lhs.size(), zeros), addLevel);
  for (auto [x, diagonal, product] : llvm::zip_equal(others, own, products)) {
    if (keys.factors)
      product = scaleRows(scaleColumns(product, keys.factors), x.factors);
    product = select(getDiagonalMask(builder, size), rows(diagonal), product);
  }
  return products;
}

/// If `result` is only added to an earlier value, it can start from that one,
/// which then takes no registers of its own. This removes the addition, and
/// gives the value.
Value takeAddend(OpResult result) {
  auto sum = result.hasOneUse() ? dyn_cast<arith::AddFOp>(*result.user_begin())
                                : nullptr;
  Operation *op = result.getOwner();
  Operation *earlier = sum ? sum.getLhs().getDefiningOp() : nullptr;
  if (!earlier || earlier->getBlock() != op->getBlock() ||
      !earlier->isBeforeInBlock(op))
    return {};
  Value addend = sum.getLhs();
  sum.getResult().replaceAllUsesWith(result);
  sum.erase();
  return addend;
}

Tiles expand(build::Builder &builder, tile::DecayedDotBackwardOp op) {
  Tiles lhs = wrap(builder, op.getLhs());
  Tile rhs(builder, op.getRhs());
  int64_t size = rhs.getShape()[0];
  GateSums gates(withFloor({builder, op.getGates()}), op.getRounded());
  Type type = gates.getGradientType();
  bool rounded = op.getRounded();
  Tiles dProducts =
      llvm::map_to_vector(wrap(builder, op.getDProducts()), [&](Tile x) {
        return rounded ? setAside(x.to(type)) : x;
      });

  // Lets `use` see each of `lhs` and then `rhs`, after `decay`, and its
  // gradient through the `pairs`. A GPU has no registers for all of them at
  // once.
  auto differentiate = [&](Tile pairs, auto decay, auto use) {
    Tile keys = decay(rhs), toKeys;
    for (auto [given, dProduct] : llvm::zip_equal(lhs, dProducts)) {
      Tile weights = select(pairs, dProduct, 0.0), x = decay(given);
      toKeys = dot(weights.t(), x.to(type), toKeys);
      use(x, dot(weights, keys.to(type)));
    }
    use(keys, toKeys);
  };
  auto addLevel = [&](const Level &level, Tiles totals) {
    Tile decays = gates.getDecays(level.toPivot), paths;
    Tiles sums;
    differentiate(
        level.partners, [&](Tile x) { return x * decays; },
        [&](Tile x, Tile gradient) {
          sums.push_back(fma(gradient, decays, totals[sums.size()]));
          paths = paths ? fma(gradient, x, paths) : gradient * x;
        });
    sums.push_back(gates.differentiate(level.toPivot, paths, totals.back()));
    return sums;
  };
  Tiles totals;
  differentiate(getDiagonalMask(builder, size), std::identity(),
                [&](Tile, Tile gradient) { totals.push_back(gradient); });
  totals.push_back(filled(builder, rhs.getShape(), builder.getF32Type(), 0.0));
  for (auto [total, result] : llvm::zip_equal(totals, op->getResults()))
    if (Value addend = takeAddend(result))
      total = Tile(builder, addend) + total;
  return forEachLevel(size, totals, addLevel);
}

SmallVector<Value> unwrap(ArrayRef<Tile> tiles) {
  return llvm::map_to_vector(tiles, [](Tile tile) { return tile.getValue(); });
}

struct ExpandDecayedDots : gdn::impl::ExpandDecayedDotsBase<ExpandDecayedDots> {
  template <typename Op>
  void expandAll() {
    SmallVector<Op> ops;
    getOperation().walk([&](Op op) { ops.push_back(op); });
    for (Op op : ops) {
      build::Builder builder(op.getLoc(), op);
      op->replaceAllUsesWith(unwrap(expand(builder, op)));
      op.erase();
    }
  }

  void runOnOperation() override {
    expandAll<tile::DecayedDotOp>();
    expandAll<tile::DecayedDotBackwardOp>();
  }
};

} // namespace

Tiles build::decayedDot(ArrayRef<Tile> lhs, Tile rhs, Tile gates,
                        bool rounded) {
  int64_t size = rhs.getShape()[0];
  SmallVector<Type> types(
      lhs.size(), RankedTensorType::get({size, size}, rhs.getElementType()));
  auto op =
      tile::DecayedDotOp::create(rhs.getBuilder(), types, unwrap(lhs),
                                 rhs.getValue(), gates.getValue(), rounded);
  return wrap(rhs.getBuilder(), op.getResults());
}

Tiles build::decayedDotBackward(ArrayRef<Tile> lhs, Tile rhs, Tile gates,
                                ArrayRef<Tile> dProducts, bool rounded) {
  Type type = rhs.getValue().getType();
  auto op = tile::DecayedDotBackwardOp::create(
      rhs.getBuilder(), SmallVector<Type>(lhs.size(), type), type, type,
      unwrap(lhs), rhs.getValue(), gates.getValue(), unwrap(dProducts),
      rounded);
  return wrap(rhs.getBuilder(), op.getResults());
}
