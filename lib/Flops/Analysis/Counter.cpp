#include "Counter.h"

#include "gdn/Flops/Analysis/Interface.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/SaveAndRestore.h"

#include "gdn/Flops/Analysis/Interface.cpp.inc"

using namespace mlir;

namespace gdn::flops {

static std::string describe(Location location) {
  auto place = location->findInstanceOf<FileLineColLoc>();
  if (!place)
    return "";
  return (" at " + place.getFilename().strref() + ":" + Twine(place.getLine()) +
          ":" + Twine(place.getColumn()))
      .str();
}

std::string describe(Operation *op) {
  return "'" + op->getName().getStringRef().str() + "'" +
         describe(op->getLoc());
}

void Tally::add(const Key &key, const Formula &amount) {
  auto entry = llvm::find_if(
      entries, [&](const auto &entry) { return entry.first == key; });
  if (entry == entries.end())
    entries.emplace_back(key, amount);
  else
    entry->second += amount;
}

void Tally::add(const Tally &other) {
  for (const auto &[key, amount] : other.entries)
    add(key, amount);
}

Formula Tally::get(const Key &wanted) const {
  for (const auto &[key, amount] : entries)
    if (key == wanted)
      return amount;
  return 0;
}

//===----------------------------------------------------------------------===//
// Values
//===----------------------------------------------------------------------===//

static ArrayRef<int64_t> getShape(Value value) {
  auto type = dyn_cast<ShapedType>(value.getType());
  return type && type.hasRank() ? type.getShape() : ArrayRef<int64_t>();
}

static int64_t getElementBytes(Value value) {
  Type type = getElementTypeOrSelf(value);
  return type.isIntOrFloat()
             ? int64_t(llvm::divideCeil(type.getIntOrFloatBitWidth(), 8))
             : int64_t(sizeof(int64_t));
}

Formula Counter::unknown(StringRef property, Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  std::string what =
      argument ? "argument " + std::to_string(argument.getArgNumber()) +
                     " of " + describe(argument.getOwner()->getParentOp())
               : "a result of " + describe(value.getDefiningOp());
  return atoms.unknown("the " + property.str() + " of " + what +
                       " cannot be derived");
}

/// Repeated squaring would otherwise fill the memory.
Formula Counter::limit(const Formula &formula, Value value) {
  constexpr size_t kMaxTerms = 256, kMaxDegree = 16;
  auto isSmall = [](const Term &term) {
    return term.factors.size() <= kMaxDegree &&
           abs(term.coefficient) <= INT64_MAX;
  };
  if (formula.getTerms().size() <= kMaxTerms &&
      llvm::all_of(formula.getTerms(), isSmall))
    return formula;
  return unknown("value", value);
}

const Fact &Counter::get(Value value) {
  // Unknowns are made here, so that they name where they arose, and only if
  // something asks.
  Fact &fact = facts[value];
  ArrayRef<int64_t> shape = getShape(value);
  if (fact.sizes.size() != shape.size())
    setSizes(value, {});
  for (auto [size, declared] : llvm::zip(fact.sizes, shape))
    if (ShapedType::isStatic(declared))
      size = declared;
  if (!fact.integer && value.getType().isIntOrIndex())
    fact.integer = unknown("value", value);
  return fact;
}

Formula Counter::getSize(Value value, unsigned dim) {
  const Sizes &sizes = get(value).sizes;
  return dim < sizes.size() ? sizes[dim] : unknown("size", value);
}

Formula Counter::getInteger(OpFoldResult value) {
  if (isa<Attribute>(value))
    return *getConstantIntValue(value);
  return *get(cast<Value>(value)).integer;
}

Formula Counter::getElement(Value value, const Formula &index,
                            std::optional<Formula> otherwise) {
  const std::optional<Table> &table = get(value).table;
  if (!table)
    return otherwise ? *otherwise : unknown("elements", value);
  Formula element = atoms.getElement(table->argument, index, otherwise);
  if (!table->last)
    return element;
  return atoms.select(atoms.isLess(index, table->count), element, *table->last);
}

Formula Counter::getLength(Value edges, const Formula &index) {
  const std::optional<Table> &table = get(edges).table;
  if (!table)
    return unknown("elements", edges);
  Formula length = atoms.getLength(table->argument, index);
  if (!table->last)
    return length;
  Formula start = atoms.getElement(table->argument, index, std::nullopt);
  return atoms.select(atoms.isLess(index + 1, table->count), length,
                      *table->last - start);
}

bool Counter::needsGradient(ArrayRef<Value> values) {
  return llvm::any_of(
      values, [&](Value value) { return value && facts[value].needsGradient; });
}

void Counter::setSizes(Value value, ArrayRef<Formula> leading) {
  if (!value)
    return;
  Sizes sizes;
  for (auto [dim, declared] : llvm::enumerate(getShape(value))) {
    if (ShapedType::isStatic(declared))
      sizes.push_back(declared);
    else
      sizes.push_back(dim < leading.size() ? limit(leading[dim], value)
                                           : unknown("size", value));
  }
  facts[value].sizes = std::move(sizes);
}

void Counter::setInteger(Value value, const Formula &integer) {
  facts[value].integer = limit(integer, value);
}

void Counter::setTable(Value value, std::optional<Table> table) {
  facts[value].table = std::move(table);
}

void Counter::setView(Value memory, Value whole) {
  std::optional<unsigned> outer = whole ? get(whole).view : std::nullopt;
  // In a loop it would stand for many.
  if ((whole && !outer) || depth > 0 || !isa<MemRefType>(memory.getType()))
    return;
  View view{outer ? views[*outer].buffer : unsigned(views.size()),
            getElementBytes(memory)};
  for (const Formula &size : get(memory).sizes)
    view.bytes *= size;
  facts[memory].view = views.size();
  views.push_back(std::move(view));
}

void Counter::noteTokens(Value tensor, Holds holds) {
  Formula batch = getSize(tensor, 0), tokens = getSize(tensor, 1);
  for (auto [argument, input] : llvm::zip(arguments, formulas.inputs)) {
    const Sizes &sizes = get(argument).sizes;
    if (sizes.size() >= 3 && sizes[0] == batch && sizes[1] == tokens)
      input.holds = std::max(input.holds, holds);
  }
}

void Counter::noteTable(Value value, Holds holds) {
  if (value && get(value).table)
    formulas.inputs[get(value).table->argument].holds = holds;
}

//===----------------------------------------------------------------------===//
// Loops and costs
//===----------------------------------------------------------------------===//

Formula Counter::sum(const Formula &count, Body body) {
  unsigned variable = depth;
  llvm::SaveAndRestore deeper(depth, depth + 1);
  return atoms.sum(variable, count, body(atoms.getVariable(variable)));
}

Formula Counter::search(const Formula &count, Body holds) {
  unsigned variable = depth;
  llvm::SaveAndRestore deeper(depth, depth + 1);
  return atoms.search(variable, count, holds(atoms.getVariable(variable)));
}

void Counter::addProducts(Kind kind, const Formula &forward,
                          const Formula &gradients) {
  tally.add({Measure::Forward, kind}, forward);
  tally.add({Measure::Training, kind}, forward + gradients);
}

void Counter::addExecuted(const Formula &executed, const Formula &tensorCore) {
  tally.add({Measure::Executed}, executed);
  tally.add({Measure::TensorCore}, tensorCore);
}

void Counter::addAccess(Measure measure, Value memory,
                        const Formula &elements) {
  if (std::optional<unsigned> view = get(memory).view)
    tally.add({.measure = measure, .view = *view},
              elements * getElementBytes(memory));
  else
    tally.add({Measure::UnknownBytes}, unknown("buffer", memory));
}

void Counter::addUnknownModel(const Formula &unknown) {
  tally.add({Measure::UnknownModel}, unknown);
}

void Counter::addUnknownExecution(const Formula &unknown) {
  addExecuted(unknown, unknown);
  tally.add({Measure::UnknownBytes}, unknown);
}

} // namespace gdn::flops
