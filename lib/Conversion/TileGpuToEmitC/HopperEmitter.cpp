#include "HopperEmitter.h"

#include "gdn/Dialect/Tile/IR/Roles.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace gdn::tilegpu {

static std::string spellChannel(Value channel) {
  auto op = channel.getDefiningOp<ChannelOp>();
  return instantiate("Channel", op.getOffset().value_or(0), op.getSlots());
}

bool HopperEmitter::tryToEmit(Operation *op) {
  auto role = op->getParentOfType<RoleOp>();
  if (role && isa<BarrierOp>(op)) {
    // Barrier 0 is the block's.
    int64_t number = llvm::find(roles, role) - roles.begin() + 1;
    writer.call(op, instantiate("roleBarrier", number, role.getWarps()));
    return true;
  }
  bool known = true;
  TypeSwitch<Operation *>(op)
      .Case([&](RoleOp op) { roles.push_back(op); })
      .Case<ChannelOp, WgmmaOp, WgmmaWaitOp>([&](auto op) { emit(op); })
      .Case<AcquireOp, PublishOp, ReceiveOp, ReleaseOp>([&](auto op) {
        writer.call(op, spellChannel(op.getChannel()) +
                            "::" + op->getName().stripDialect().str());
      })
      .Case([&](BulkLoadOp op) {
        emitBulkCopy(op, op.getBuffer(), op.getChannel());
      })
      .Case([&](BulkStoreOp op) { emitBulkCopy(op, op.getBuffer(), {}); })
      .Case([&](FenceOp op) { writer.call(op, "fenceForAsync"); })
      .Case([&](RenewOp op) { writer.call(op, "renew"); })
      .Case([&](ReadScalarOp op) { writer.call(op, "readScalar"); })
      .Default([&](Operation *) { known = false; });
  return known;
}

//===----------------------------------------------------------------------===//
// Roles and channels
//===----------------------------------------------------------------------===//

emitc::IfOp HopperEmitter::branchOn(Value warp, int64_t first, int64_t count) {
  ImplicitLocOpBuilder &builder = writer.builder;
  auto test = emitc::CallOpaqueOp::create(
      builder, builder.getI1Type(), instantiate("isAmong", first, count), warp);
  auto branch =
      emitc::IfOp::create(builder, test.getResult(0), /*addThenBlock=*/false,
                          /*addElseBlock=*/false);
  for (Region &region : llvm::reverse(branch->getRegions())) {
    builder.createBlock(&region);
    builder.setInsertionPoint(emitc::YieldOp::create(builder));
  }
  return branch;
}

int64_t HopperEmitter::emitRoles(function_ref<void(Block &)> emitBody) {
  if (roles.empty())
    return writer.kernel.getWarps();
  if (roles.size() == 1) {
    emitBody(*roles.front().getBody());
    return roles.front().getWarps();
  }

  int64_t warps = 0;
  for (RoleOp role : roles)
    warps += role.getWarps();
  // Registers change hands between whole groups, so idle warps fill the last.
  if (roles.front().getRegisters())
    warps = int64_t(llvm::alignTo(warps, tile::kGroupWarps));

  ImplicitLocOpBuilder &builder = writer.builder;
  OpBuilder::InsertionGuard guard(builder);
  Value warp = emitc::CallOpaqueOp::create(builder, writer.opaque("int"),
                                           "getWarp", ValueRange())
                   .getResult(0);
  auto turnToOthers = [&](emitc::IfOp branch) {
    builder.setInsertionPointToStart(&branch.getElseRegion().front());
  };
  // Each branch is the other side of the last, so that ptxas sees no path from
  // one count of registers to another role's code.
  emitc::IfOp group;
  int64_t first = 0;
  for (RoleOp role : roles) {
    if (first % tile::kGroupWarps == 0) {
      if (group)
        turnToOthers(group);
      group = branchOn(warp, first,
                       std::max<int64_t>(role.getWarps(), tile::kGroupWarps));
      if (std::optional<uint32_t> registers = role.getRegisters())
        writer.call(role,
                    instantiate("setRegisters", tile::getLaunchRegisters(warps),
                                *registers));
    }
    emitc::IfOp own;
    if (role.getWarps() < tile::kGroupWarps)
      own = branchOn(warp, first, role.getWarps());
    emitBody(*role.getBody());
    if (own)
      turnToOthers(own);
    first += role.getWarps();
  }
  return warps;
}

void HopperEmitter::emit(ChannelOp op) {
  writer.call(op, spellChannel(op) + instantiate("::open", op.getSenders(),
                                                 op.getReceivers()));
}

//===----------------------------------------------------------------------===//
// TMA
//===----------------------------------------------------------------------===//

SmallVector<Value, 2> HopperEmitter::getTensorMap(tile::AccessOpInterface op,
                                                  SharedType buffer) {
  const CudaWriter::Array &array = writer.arrays[op.getMemory()];
  MemRefType type = op.getMemory().getType();
  SmallVector<int64_t> strides = type.getStridesAndOffset().first;
  auto getSlot = [](Value parameter) -> int64_t {
    return cast<BlockArgument>(parameter).getArgNumber();
  };
  SmallVector<int64_t> numbers{getSlot(array.address)};
  auto add = [&](int64_t fixed, Value parameter) {
    bool isSlot = ShapedType::isDynamic(fixed);
    numbers.append({isSlot, isSlot ? getSlot(parameter) : fixed});
  };
  SmallVector<int64_t> box(type.getRank(), 1);
  box[op.getAlong()[0]] = buffer.getTile().getDimSize(0);
  box[op.getAlong()[1]] = buffer.getPanelWidth() / buffer.getElementBytes();
  for (int64_t dim : llvm::reverse(llvm::seq(type.getRank()))) {
    add(type.getDimSize(dim), array.sizes[dim]);
    add(strides[dim], array.strides[dim]);
    numbers.push_back(box[dim]);
  }

  auto &parameters = maps[writer.builder.getDenseI64ArrayAttr(numbers)];
  if (parameters.empty()) {
    parameters = {
        writer.addParameter(writer.opaque("const __grid_constant__ TensorMap")),
        writer.addParameter(writer.indexType)};
    writer.function->setAttr(
        kTensorMapsAttr, writer.builder.getArrayAttr(
                             llvm::to_vector(llvm::make_first_range(maps))));
  }
  return parameters;
}

/// A load has a channel, and a store has none.
void HopperEmitter::emitBulkCopy(tile::AccessOpInterface op, Value buffer,
                                 Value channel) {
  auto type = cast<SharedType>(buffer.getType());
  std::string callee =
      instantiate("Bulk", type.getTile().getDimSize(0), getMaxWidth(op),
                  getWarps(op), writer.names.getOffsets(type)) +
      (channel ? "::load" : "::store");
  SmallVector<Value> arguments{writer.getWindow(op),
                               writer.values.lookup(buffer)};
  if (suitsTensorMap(op)) {
    if (channel) {
      callee = instantiate(callee, spellChannel(channel));
      arguments.push_back(writer.values.lookup(channel));
    }
    arguments.append(getTensorMap(op, type));
    for (Value offset : llvm::reverse(op.getOffsets()))
      arguments.push_back(writer.values.lookup(offset));
  }
  writer.call(op, callee, arguments);
}

//===----------------------------------------------------------------------===//
// wgmma
//===----------------------------------------------------------------------===//

static std::string spellOperand(Value operand, bool termsRunDown) {
  auto buffer = dyn_cast<SharedType>(operand.getType());
  if (!buffer)
    return "InRegisters";
  return instantiate("Panels", termsRunDown, buffer.getPanelWidth(),
                     buffer.getTile().getDimSize(0));
}

void HopperEmitter::emit(WgmmaOp op) {
  Type element = op.getRhs().getType().getTile().getElementType();
  std::string product =
      instantiate("Product", spellType(element), getWarps(op), op.getDepth(),
                  op.getType().getDimSize(1),
                  spellOperand(op.getLhs(), op.getTransposedLhs()),
                  spellOperand(op.getRhs(), !op.getTransposedRhs()));
  // A sum that no wait has named may still be running, and cannot be copied.
  Value sum = op.getAccumulator();
  if (!sum || !sum.getDefiningOp<WgmmaOp>() || !sum.hasOneUse())
    return writer.call(op, product + "::start");
  IRMapping &values = writer.values;
  values.map(op.getResult(), values.lookup(sum));
  emitc::CallOpaqueOp::create(writer.builder, TypeRange(), product + "::resume",
                              ValueRange{values.lookup(sum),
                                         values.lookup(op.getLhs()),
                                         values.lookup(op.getRhs())});
}

void HopperEmitter::emit(WgmmaWaitOp op) {
  SmallVector<Value> results;
  for (Value value : op.getFinished())
    if (isa<TileType>(value.getType()))
      results.push_back(writer.values.lookup(value));
  writer.call(op, instantiate("waitForProducts", op.getPending()), results);
}

} // namespace gdn::tilegpu
