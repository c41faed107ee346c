// Gives each role its own copy of a kernel's control flow, and turns the values
// that cross into channels.

#include "Slicing.h"

#include "gdn/Dialect/Tile/IR/RareBranches.h"
#include "gdn/Dialect/Tile/Transforms/Passes.h"
#include "gdn/Dialect/TileGpu/IR/TileGpu.h"
#include "gdn/Dialect/TileGpu/Transforms/Passes.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/Pass/PassManager.h"

namespace gdn::tilegpu {
#define GEN_PASS_DEF_SPLITROLES
#include "gdn/Dialect/TileGpu/Transforms/Passes.h.inc"
} // namespace gdn::tilegpu

using namespace mlir;
using namespace gdn;
using namespace gdn::tilegpu;

namespace {

/// How a value gets from one role to others.
struct Route {
  const Message *message = nullptr;
  Value channel, ring;
};

using Routes = DenseMap<Value, Route>;

/// A scalar travels as the shortest vector.
RankedTensorType getTravellingType(Value value) {
  auto tile = dyn_cast<RankedTensorType>(value.getType());
  return tile ? tile
              : RankedTensorType::get(tile::kSizeMultiple, value.getType());
}

/// Writes the program of one role.
class RoleWriter {
public:
  RoleWriter(unsigned role, const Slicing &slicing, const Routes &routes,
             OpBuilder &builder)
      : role(role), slicing(slicing), routes(routes), builder(builder) {}

  void copy(Block &block) {
    for (Value argument : block.getArguments())
      exchange(argument);
    for (Operation &op : block.without_terminator()) {
      if (slicing.runs(role, &op))
        copy(&op);
      for (Value result : op.getResults())
        exchange(result);
    }
  }

private:
  void copy(Operation *op) {
    if (auto loop = dyn_cast<scf::ForOp>(op))
      return copyLoop(loop);
    if (auto branch = dyn_cast<scf::IfOp>(op))
      return copyBranch(branch);
    Operation *made = builder.clone(*op, mapping);
    made->removeAttr(tile::kRoleAttr);
  }

  /// Those of `values` that stand for the results of `op` which this role
  /// computes.
  SmallVector<Value> keepOwn(Operation *op, ValueRange values) {
    SmallVector<Value> kept;
    for (auto [result, value] : llvm::zip_equal(op->getResults(), values))
      if (slicing.computes(role, result))
        kept.push_back(value);
    return kept;
  }

  void copyLoop(scf::ForOp loop) {
    auto keep = [&](ValueRange values) { return keepOwn(loop, values); };
    auto made = scf::ForOp::create(
        builder, loop.getLoc(), get(loop.getLowerBound()),
        get(loop.getUpperBound()), get(loop.getStep()),
        get(keep(loop.getInitArgs())),
        [&](OpBuilder &, Location loc, Value position, ValueRange carried) {
          mapping.map(loop.getInductionVar(), position);
          mapping.map(keep(loop.getRegionIterArgs()), carried);
          copy(*loop.getBody());
          scf::YieldOp::create(builder, loc,
                               get(keep(loop.getYieldedValues())));
        });
    mapping.map(keep(loop.getResults()), made.getResults());
  }

  void copyBranch(scf::IfOp branch) {
    SmallVector<Value> results = keepOwn(branch, branch.getResults());
    auto made = scf::IfOp::create(
        builder, branch.getLoc(), ValueRange(results).getTypes(),
        get(branch.getCondition()), /*addThenBlock=*/true,
        /*addElseBlock=*/branch.elseBlock() != nullptr);
    made->setDiscardableAttrs(branch->getDiscardableAttrDictionary());
    mapping.map(results, made.getResults());
    OpBuilder::InsertionGuard guard(builder);
    for (auto [from, to] :
         llvm::zip_equal(branch->getRegions(), made->getRegions()))
      if (!from.empty()) {
        builder.setInsertionPointToStart(&to.front());
        copy(from.front());
        ValueRange given = from.front().getTerminator()->getOperands();
        scf::YieldOp::create(builder, branch.getLoc(),
                             get(keepOwn(branch, given)));
      }
  }

  Value get(Value value) { return mapping.lookupOrDefault(value); }
  SmallVector<Value> get(ArrayRef<Value> values) {
    return llvm::map_to_vector(values, [&](Value value) { return get(value); });
  }

  /// Sends or receives `value`, if this role has a part in that.
  void exchange(Value value) {
    Route route = routes.lookup(value);
    if (!route.message)
      return;
    Location loc = value.getLoc();
    RankedTensorType type = getTravellingType(value);
    bool isScalar = type != value.getType();
    if (route.message->sender == role) {
      Value buffer = getSlot<AcquireOp>(route, type), sent = get(value);
      if (isScalar)
        sent = tile::SplatOp::create(builder, loc, type, sent);
      WriteOp::create(builder, loc, sent, buffer);
    } else if (route.message->receivers >> role & 1) {
      Value buffer = getSlot<ReceiveOp>(route, type);
      if (isScalar)
        mapping.map(value, ReadScalarOp::create(builder, loc, buffer));
      else
        mapping.map(value, ReadOp::create(builder, loc, type, buffer));
    }
  }

  /// A message's first value begins the turn.
  template <typename BeginOp>
  Value getSlot(const Route &route, RankedTensorType type) {
    Location loc = route.ring.getLoc();
    Value &turn = turns[route.channel];
    if (!turn)
      turn = BeginOp::create(builder, loc, route.channel);
    return SlotOp::create(builder, loc,
                          SharedType::get(type.getContext(), type, 1),
                          route.ring, turn);
  }

  unsigned role;
  const Slicing &slicing;
  const Routes &routes;
  OpBuilder &builder;
  IRMapping mapping;
  DenseMap<Value, Value> turns;
};

/// Receivers may work one after the other, so each further one adds a slot.
/// Vectors cost so little that they should never hold their sender back.
int64_t countSlots(tile::KernelOp kernel, const Message &message) {
  Value first = message.values.front();
  if (!getEnclosingRepetitiveRegion(first) ||
      tile::isRare(first.getParentBlock()->getTerminator()))
    return 1;
  bool isSmall = llvm::all_of(message.values, [](Value value) {
    return getTravellingType(value).getRank() == 1;
  });
  int64_t further = isSmall ? 2 : llvm::popcount(message.receivers) - 1;
  return std::min(kernel.getStages() + further, kMaxSlots);
}

Routes openChannels(tile::KernelOp kernel, ArrayRef<tile::Role> roles,
                    const Slicing &slicing, OpBuilder &builder) {
  Routes routes;
  for (const Message &message : slicing.getMessages()) {
    int64_t slots = countSlots(kernel, message), receivers = 0;
    for (auto [position, role] : llvm::enumerate(roles))
      receivers += (message.receivers >> position & 1) * role.warps;
    Value channel =
        ChannelOp::create(builder, message.values.front().getLoc(), slots,
                          roles[message.sender].warps, receivers, nullptr);
    for (Value value : message.values) {
      auto type =
          SharedType::get(value.getContext(), getTravellingType(value), slots);
      routes[value] = {&message, channel,
                       AllocOp::create(builder, value.getLoc(), type, nullptr)};
    }
  }
  if (!routes.empty()) {
    FenceOp::create(builder, kernel.getLoc());
    BarrierOp::create(builder, kernel.getLoc());
  }
  return routes;
}

/// Only barriers order a program's loads after its stores, and they stop at the
/// edge of a role.
LogicalResult checkMemory(tile::KernelOp kernel, const Slicing &slicing,
                          size_t roleCount) {
  for (BlockArgument memory : kernel.getArguments()) {
    if (!isa<MemRefType>(memory.getType()) || !tile::isWritten(memory) ||
        llvm::none_of(memory.getUsers(),
                      llvm::IsaPred<tile::LoadOp, memref::LoadOp>))
      continue;
    RoleSet users = 0;
    for (Operation *user : memory.getUsers())
      for (unsigned role = 0; role < roleCount; ++role)
        users |= (!isa<memref::DimOp>(user) && slicing.runs(role, user))
                 << role;
    if (llvm::popcount(users) > 1)
      return emitError(memory.getLoc(), "kernel '")
             << kernel.getSymName() << "' both loads and stores its argument "
             << memory.getArgNumber() << ", so only one role may use it";
  }
  return success();
}

struct SplitRoles : gdn::tilegpu::impl::SplitRolesBase<SplitRoles> {
  void runOnOperation() override {
    tile::KernelOp kernel = getOperation();
    if (!kernel->hasAttr(tile::kRolesAttr))
      return;
    OpPassManager checks(tile::KernelOp::getOperationName());
    checks.addPass(tile::createVerifyKernels());
    if (failed(runPipeline(checks, kernel)) || failed(verifyShapes(kernel)))
      return signalPassFailure();
    SmallVector<tile::Role> roles = tile::getRoles(kernel);
    Slicing slicing(kernel, roles);
    if (failed(checkMemory(kernel, slicing, roles.size())))
      return signalPassFailure();

    Block &body = kernel.getBodyRegion().front(), split;
    OpBuilder builder(&getContext());
    builder.setInsertionPointToEnd(&split);
    Routes routes = openChannels(kernel, roles, slicing, builder);
    for (auto [position, role] : llvm::enumerate(roles)) {
      builder.setInsertionPointToEnd(&split);
      auto op = RoleOp::create(
          builder, kernel.getLoc(), role.name, role.warps,
          role.registers ? builder.getI32IntegerAttr(int32_t(role.registers))
                         : nullptr);
      builder.createBlock(&op.getBodyRegion());
      RoleWriter(position, slicing, routes, builder).copy(body);
    }
    body.clear();
    body.getOperations().splice(body.end(), split.getOperations());
    kernel->removeAttr(tile::kRolesAttr);
  }
};

} // namespace
