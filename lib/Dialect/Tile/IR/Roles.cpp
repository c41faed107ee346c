#include "gdn/Dialect/Tile/IR/Roles.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace gdn::tile {

/// A block has 16 barriers, of which one is for all its warps.
static constexpr size_t kMaxRoles = 15;
static constexpr int64_t kMaxWarps = 32;
static constexpr int64_t kMinRegisters = 24, kMaxRegisters = 256;
static constexpr int64_t kRegisterStep = 8;

static std::optional<Role> parseRole(Attribute attribute) {
  auto fields = dyn_cast<DictionaryAttr>(attribute);
  if (!fields)
    return std::nullopt;
  auto name = fields.getAs<StringAttr>("name");
  auto warps = fields.getAs<IntegerAttr>("warps");
  auto registers = fields.getAs<IntegerAttr>("registers");
  if (!name || !warps || fields.size() != (registers ? 3 : 2))
    return std::nullopt;
  auto read = [](IntegerAttr number) {
    return int64_t(number.getValue().getLimitedValue(INT32_MAX));
  };
  return Role{name, read(warps), registers ? read(registers) : 0};
}

SmallVector<Role> getRoles(KernelOp kernel) {
  SmallVector<Role> roles;
  if (auto list = kernel->getAttrOfType<ArrayAttr>(kRolesAttr))
    for (Attribute entry : list) {
      std::optional<Role> role = parseRole(entry);
      if (!role)
        return {};
      roles.push_back(*role);
    }
  return roles;
}

void setRoles(KernelOp kernel, ArrayRef<Role> roles) {
  Builder builder(kernel);
  SmallVector<Attribute> list;
  for (const Role &role : roles) {
    NamedAttrList fields;
    fields.set("name", builder.getStringAttr(role.name));
    fields.set("warps", builder.getI64IntegerAttr(role.warps));
    if (role.registers)
      fields.set("registers", builder.getI64IntegerAttr(role.registers));
    list.push_back(fields.getDictionary(kernel.getContext()));
  }
  if (!list.empty())
    kernel->setAttr(kRolesAttr, builder.getArrayAttr(list));
}

int64_t getLaunchRegisters(int64_t warps) {
  constexpr int64_t kPerLane = 2048;
  int64_t share = kPerLane / int64_t(llvm::alignTo(warps, kGroupWarps));
  return std::min(share, kMaxRegisters - 1) / kRegisterStep * kRegisterStep;
}

static std::optional<unsigned> findByName(ArrayRef<Role> roles,
                                          StringRef name) {
  for (auto [position, role] : llvm::enumerate(roles))
    if (role.name == name)
      return position;
  return std::nullopt;
}

static LogicalResult verifyRegisters(KernelOp kernel, ArrayRef<Role> roles) {
  if (llvm::none_of(roles, [](const Role &role) { return role.registers; }))
    return success();
  int64_t warps = 0, total = 0, ofGroup = 0;
  for (const Role &role : roles) {
    if (role.registers < kMinRegisters || role.registers > kMaxRegisters ||
        role.registers % kRegisterStep != 0)
      return emitError(kernel.getLoc(), "role '")
             << role.name << "' needs a multiple of " << kRegisterStep
             << " registers from " << kMinRegisters << " to " << kMaxRegisters
             << ", got " << role.registers;
    if (warps % kGroupWarps == 0) {
      ofGroup = role.registers;
      total += ofGroup * std::max(role.warps, kGroupWarps);
    } else if (role.registers != ofGroup) {
      return emitError(kernel.getLoc(), "role '")
             << role.name << "' shares a group of four warps, so it needs "
             << ofGroup << " registers too, got " << role.registers;
    }
    warps += role.warps;
  }
  int64_t limit =
      getLaunchRegisters(warps) * int64_t(llvm::alignTo(warps, kGroupWarps));
  if (total > limit)
    return emitError(kernel.getLoc(), "the roles' warps ask for ")
           << total << " registers a lane together, but there are " << limit;
  return success();
}

LogicalResult verifyRoles(KernelOp kernel) {
  if (!kernel->hasAttr(kRolesAttr))
    return success();
  SmallVector<Role> roles = getRoles(kernel);
  if (roles.empty() || roles.size() > kMaxRoles)
    return emitError(kernel.getLoc(), "'")
           << kRolesAttr << "' needs a list of 1 to " << kMaxRoles
           << " dictionaries, each with a name, warps and perhaps registers";
  // Then each role starts at a multiple of its size, so the low bits of a
  // thread's number are its number within the role.
  int64_t left = kMaxWarps, widest = kMaxWarps;
  for (auto [position, role] : llvm::enumerate(roles)) {
    if (findByName(roles, role.name) != position)
      return emitError(kernel.getLoc(), "two roles are called '")
             << role.name << "'";
    if (!llvm::isPowerOf2_64(role.warps) || role.warps > std::min(left, widest))
      return emitError(kernel.getLoc(), "role '")
             << role.name << "' has " << role.warps
             << " warps, but roles need powers of two, the widest first, and "
             << kMaxWarps << " at most together";
    widest = role.warps;
    left -= role.warps;
  }
  WalkResult result = kernel.walk([&](Operation *op) -> WalkResult {
    auto name = op->getAttrOfType<StringAttr>(kRoleAttr);
    if (op->hasAttr(kRoleAttr) && (!name || !findByName(roles, name)))
      return op->emitOpError("has the role ")
             << op->getAttr(kRoleAttr) << ", which its kernel does not list";
    return WalkResult::advance();
  });
  return result.wasInterrupted() ? failure() : verifyRegisters(kernel, roles);
}

static bool isUniform(Value tile) {
  if (auto narrow = tile.getDefiningOp<arith::TruncFOp>())
    tile = narrow.getIn();
  return matchPattern(tile, m_Constant()) || tile.getDefiningOp<SplatOp>();
}

/// kLoadRole or kStoreRole if `op` is for one of them, and otherwise empty.
static StringRef getTransferRole(Operation *op) {
  auto access = dyn_cast<AccessOpInterface>(op);
  if (!access || access.getTileType().getRank() != 2 ||
      !op->getParentOfType<scf::ForOp>())
    return {};
  // Nothing orders two roles' accesses to global memory.
  if (isa<LoadOp>(op) && !isWritten(access.getMemory()))
    return kLoadRole;
  auto store = dyn_cast<StoreOp>(op);
  if (store && !isUniform(store.getTile()) &&
      llvm::all_of(access.getMemory().getUsers(),
                   llvm::IsaPred<StoreOp, memref::DimOp>))
    return kStoreRole;
  return {};
}

bool takesRole(Operation *op) {
  return !isa<TransposeOp, BroadcastOp, scf::ForOp, scf::YieldOp>(op) &&
         (isa<LoadOp>(op) ||
          llvm::any_of(op->getOperandTypes(), llvm::IsaPred<RankedTensorType>));
}

std::optional<unsigned> findRole(Operation *op, ArrayRef<Role> roles) {
  if (!takesRole(op))
    return std::nullopt;
  auto tag = op->getAttrOfType<StringAttr>(kRoleAttr);
  return findByName(roles, tag ? tag.getValue() : getTransferRole(op))
      .value_or(0);
}

bool suitsWarpGroups(DotOp op, int64_t warps) {
  RankedTensorType lhs = op.getLhs().getType();
  return lhs.getElementTypeBitWidth() == 16 && warps % kGroupWarps == 0 &&
         lhs.getDimSize(0) >= warps * kSizeMultiple;
}

} // namespace gdn::tile
