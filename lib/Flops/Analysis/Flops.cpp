// From a function's arguments to its formulas.

#include "Attributes.h"
#include "Models.h"
#include "Walker.h"

#include "gdn/Dialect/Gdn/IR/Gdn.h"

using namespace mlir;

namespace gdn::flops {

StringRef getName(Kind kind) {
  static constexpr StringRef kNames[] = {"linear", "attention", "conv1d",
                                         "delta_rule"};
  return kNames[unsigned(kind)];
}

llvm::Expected<Count> Formulas::evaluate(const Formula &formula,
                                         ArrayRef<Argument> arguments) const {
  Evaluator evaluator(atoms, names);
  evaluator.bind(arguments);
  return evaluator.evaluate(formula);
}

void registerInterfaces(DialectRegistry &registry) {
  registry.addExtension(
      +[](MLIRContext *context, GdnDialect *) { attachGdnModels(*context); });
  registry.addExtension(+[](MLIRContext *context, tile::TileDialect *) {
    attachTileModels(*context);
  });
}

/// Makes each dynamic size an atom, and each integer tensor that no kernel
/// changes a table.
static Facts declareArguments(func::FuncOp function, Counter &counter,
                              Formulas &formulas) {
  // Arguments that hold the same have the same size.
  std::map<Holds, Formula> shared;
  Facts facts;
  for (BlockArgument argument : function.getArguments()) {
    unsigned position = argument.getArgNumber();
    formulas.names.push_back(tile::getArgumentName(function, position));
    Input &input = formulas.inputs.emplace_back();
    Type element = getElementTypeOrSelf(argument);
    if (auto type = dyn_cast<ShapedType>(argument.getType());
        type && type.hasRank()) {
      input.shape = llvm::to_vector<4>(type.getShape());
      input.isInteger = element.isInteger();
    }

    Fact fact{.needsGradient = isa<FloatType>(element)};
    Holds holds = getHolds(function, position);
    bool isShared = holds != Holds::Other && holds != Holds::Batch &&
                    llvm::count(input.shape, ShapedType::kDynamic) == 1;
    Formula elements = 1;
    for (auto [dim, declared] : llvm::enumerate(input.shape)) {
      Formula size = declared;
      if (ShapedType::isDynamic(declared)) {
        size = formulas.atoms.getSize(position, dim);
        if (isShared)
          size = shared.try_emplace(holds, size).first->second;
      }
      fact.sizes.push_back(size);
      elements *= size;
    }
    if (input.isInteger && !function.getArgAttr(position, tile::kInPlaceAttr))
      fact.table = Table{position, elements};
    counter.set(argument, fact);
    counter.setView(argument);
    facts.push_back(counter.get(argument));
  }
  return facts;
}

/// The accesses of a view stand for different bytes only up to its size.
static Formula countBytes(Measure measure, unsigned buffer, const Tally &tally,
                          Counter &counter) {
  ArrayRef<View> views = counter.getViews();
  Formula bytes;
  int parts = 0;
  for (const auto &[key, amount] : tally.entries)
    if (key.measure == measure && views[key.view].buffer == buffer) {
      bytes += counter.atoms.min(amount, views[key.view].bytes);
      ++parts;
    }
  return parts > 1 ? counter.atoms.min(bytes, views[buffer].bytes) : bytes;
}

static Formula countLeastBytes(const Facts &arguments, const Outcome &outcome,
                               Counter &counter) {
  Formula bytes = outcome.tally.get({Measure::UnknownBytes});
  SetVector<unsigned> visible;
  for (const Fact &argument : arguments)
    if (argument.view) {
      bytes +=
          countBytes(Measure::Read, *argument.view, outcome.tally, counter);
      visible.insert(*argument.view);
    }
  for (const Fact &result : outcome.results)
    if (result.view)
      visible.insert(counter.getViews()[*result.view].buffer);
  for (unsigned buffer : visible)
    bytes += countBytes(Measure::Written, buffer, outcome.tally, counter);
  return bytes;
}

llvm::Expected<Formulas> analyze(func::FuncOp function, Convention convention) {
  DialectRegistry registry;
  registerInterfaces(registry);
  function.getContext()->appendDialectRegistry(registry);
  Operation *parent = function->getParentOp();
  if (llvm::Error error = checkAttributes(parent ? parent : function))
    return error;

  Formulas formulas;
  formulas.imageLayout = getImageLayout(function);
  Counter counter(formulas, convention);
  counter.arguments = function.getArguments();
  Facts arguments = declareArguments(function, counter, formulas);
  llvm::Expected<Outcome> outcome = Walker(counter).run(function, arguments);
  if (!outcome)
    return outcome.takeError();
  for (auto [position, input] : llvm::enumerate(formulas.inputs))
    if (Holds holds = getHolds(function, position); holds != Holds::Other)
      input.holds = holds;

  const Tally &tally = outcome->tally;
  formulas.forward = formulas.training = tally.get({Measure::UnknownModel});
  for (auto [key, forward] : tally.entries) {
    if (key.measure != Measure::Forward)
      continue;
    key.measure = Measure::Training;
    formulas.parts.push_back({key.label, key.kind, forward, tally.get(key)});
    formulas.forward += forward;
    formulas.training += formulas.parts.back().training;
  }
  formulas.executed = tally.get({Measure::Executed});
  formulas.tensorCore = tally.get({Measure::TensorCore});
  formulas.leastBytes = countLeastBytes(arguments, *outcome, counter);
  return formulas;
}

std::vector<func::FuncOp> findEntries(ModuleOp module) {
  DenseSet<StringRef> called;
  module.walk([&](func::CallOp call) { called.insert(call.getCallee()); });
  std::vector<func::FuncOp> defined, entries;
  for (auto function : module.getOps<func::FuncOp>()) {
    if (function.isExternal())
      continue;
    defined.push_back(function);
    if (!called.contains(function.getName()))
      entries.push_back(function);
  }
  if (entries.empty() && !defined.empty())
    return defined;
  // A private function is an entry only for want of a public one.
  auto isPrivate = [](func::FuncOp function) { return function.isPrivate(); };
  if (!llvm::all_of(entries, isPrivate))
    std::erase_if(entries, isPrivate);
  return entries;
}

llvm::Expected<Formulas> analyze(ModuleOp module, Convention convention) {
  std::vector<func::FuncOp> entries = findEntries(module);
  if (entries.empty())
    return llvm::createStringError("there is no function to count");
  if (entries.size() == 1)
    return analyze(entries.front(), convention);

  std::vector<std::string> names;
  for (func::FuncOp entry : entries) {
    if (llvm::Error error = analyze(entry, convention).takeError())
      return error;
    names.push_back("@" + entry.getName().str());
  }
  return llvm::createStringError(
      "only one function can be counted, but none calls " +
      llvm::join(names, " or ") + "; make the others private");
}

} // namespace gdn::flops
