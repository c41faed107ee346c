#include "Slicing.h"

using namespace mlir;

namespace gdn::tilegpu {

/// The loop that carries `value`, inside or as a result, and at which position.
static std::pair<scf::ForOp, unsigned> findCarrier(Value value) {
  if (auto result = dyn_cast<OpResult>(value))
    return {dyn_cast<scf::ForOp>(result.getOwner()), result.getResultNumber()};
  unsigned number = cast<BlockArgument>(value).getArgNumber();
  if (number == 0)
    return {};
  return {dyn_cast<scf::ForOp>(value.getParentBlock()->getParentOp()),
          number - 1};
}

/// What the two sides of `branch` give for its `result`.
static std::array<Value, 2> getChoices(scf::IfOp branch, Value result) {
  unsigned position = cast<OpResult>(result).getResultNumber();
  return {branch.thenYield().getOperand(position),
          branch.elseYield().getOperand(position)};
}

Slicing::Slicing(tile::KernelOp kernel, ArrayRef<tile::Role> roles)
    : roles(roles) {
  kernel.walk([&](tile::AccessOpInterface op) {
    if (op->getNumResults() == 0)
      need(tile::findRole(op, roles).value_or(0), op);
  });
  while (!worklist.empty()) {
    auto [role, value] = worklist.pop_back_val();
    need(role, value);
  }
  kernel.walk([&](Block *block) { groupMessages(*block); });
}

std::optional<unsigned> Slicing::findOwner(Value value) const {
  if (auto [loop, position] = findCarrier(value); loop) {
    if (!isa<RankedTensorType>(value.getType()))
      return std::nullopt;
    Value next = loop.getYieldedValues()[position];
    if (!next.getDefiningOp())
      return 0;
    return findOwner(next).value_or(0);
  }
  Operation *op = value.getDefiningOp();
  if (auto branch = dyn_cast_if_present<scf::IfOp>(op)) {
    // A loop's argument would lead back here.
    for (Value choice : getChoices(branch, value))
      if (auto owner =
              choice.getDefiningOp() ? findOwner(choice) : std::nullopt)
        return owner;
    return 0;
  }
  // A matrix crosses as it will be stored, so that TMA can take it from there.
  if (isa_and_present<tile::TransposeOp>(op) &&
      llvm::any_of(op->getUsers(), llvm::IsaPred<tile::StoreOp>))
    return findOwner(op->getOperand(0));
  return op ? tile::findRole(op, roles) : std::nullopt;
}

void Slicing::need(unsigned role, Value value) {
  if (unsigned owner = findOwner(value).value_or(role); owner != role) {
    received[value] |= 1 << role;
    role = owner;
  }
  if (computes(role, value))
    return;
  computed[value] |= 1 << role;
  if (auto [loop, position] = findCarrier(value); loop) {
    need(role, loop);
    computed[loop.getResult(position)] |= 1 << role;
    computed[loop.getRegionIterArg(position)] |= 1 << role;
    worklist.emplace_back(role, loop.getInitArgs()[position]);
    worklist.emplace_back(role, loop.getYieldedValues()[position]);
  } else if (Operation *op = value.getDefiningOp()) {
    need(role, op);
    if (auto branch = dyn_cast<scf::IfOp>(op))
      for (Value choice : getChoices(branch, value))
        worklist.emplace_back(role, choice);
  }
}

void Slicing::need(unsigned role, Operation *op) {
  for (; !isa<tile::KernelOp>(op) && !runs(role, op); op = op->getParentOp()) {
    ops[op] |= 1 << role;
    OperandRange operands = op->getOperands();
    if (auto loop = dyn_cast<scf::ForOp>(op))
      operands = operands.take_front(loop.getNumControlOperands());
    for (Value operand : operands)
      worklist.emplace_back(role, operand);
  }
}

void Slicing::groupMessages(Block &block) {
  SmallVector<size_t> open;
  auto add = [&](Value value) {
    RoleSet receivers = received.lookup(value);
    if (!receivers)
      return;
    unsigned sender = findOwner(value).value_or(0);
    for (size_t position : open)
      if (messages[position].sender == sender &&
          messages[position].receivers == receivers)
        return messages[position].values.push_back(value);
    open.push_back(messages.size());
    messages.push_back({sender, receivers, {value}});
  };

  llvm::for_each(block.getArguments(), add);
  for (Operation &op : block) {
    llvm::erase_if(open, [&](size_t position) {
      const Message &message = messages[position];
      return op.getNumRegions() != 0 ||
             ((ops.lookup(&op) & message.receivers) &&
              llvm::any_of(op.getOperands(), [&](Value operand) {
                return llvm::is_contained(message.values, operand);
              }));
    });
    llvm::for_each(op.getResults(), add);
  }
}

} // namespace gdn::tilegpu
