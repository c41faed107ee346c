#include "CostModel.h"

#include "Source.h"

using namespace gdn;
using flops::Formulas;

CostModel::Analysis::Analysis(llvm::Expected<std::unique_ptr<Source>> source) {
  llvm::Error error =
      source ? flops::analyze((*source)->getModule()).moveInto(formulas)
             : source.takeError();
  problem = llvm::toString(std::move(error));
}

Quantity
CostModel::Analysis::evaluate(flops::Formula Formulas::*which,
                              llvm::ArrayRef<flops::Argument> arguments) const {
  if (!formulas)
    return {.whyUnknown = problem};
  llvm::Expected<flops::Count> count =
      formulas->evaluate(*formulas.*which, arguments);
  if (!count)
    return {.whyUnknown = llvm::toString(count.takeError())};
  if (std::optional<int64_t> value = flops::toInt64(*count))
    return {value};
  return {.whyUnknown = flops::toString(*count) + " does not fit in 63 bits"};
}

CostModel::CostModel(const Request &request, const CompiledProgram &compiled)
    : model(Source::parse(request, {})),
      kernels(Source::parseOwn(compiled.tileIr,
                               "the tile IR of " + request.fileName)),
      hasTensorCores(request.options.target.isCuda()) {}

/// Appends, in row-major order, the elements at `offset` from `dim` on.
static void readIntegers(const Operand &input, std::vector<int64_t> &elements,
                         size_t dim = 0, int64_t offset = 0) {
  if (dim == input.getShape().size())
    return elements.push_back(input.readInteger(offset));
  for (int64_t index = 0; index < input.getShape()[dim]; ++index)
    readIntegers(input, elements, dim + 1,
                 offset + index * input.getStride(dim));
}

RunCost CostModel::getCost(const Call &call) const {
  const std::vector<plan::Input> &inputs = call.getPlan().inputs;
  std::vector<flops::Argument> arguments(inputs.size());
  std::vector<std::vector<int64_t>> elements(inputs.size());
  for (size_t index = 0; index < inputs.size(); ++index) {
    Operand input = call.getInput(index);
    arguments[index].shape.assign(input.getShape());
    if (toDLPack(inputs[index].spec.dtype).code != kDLInt)
      continue;
    // With no elements at all, and not absent ones, the formulas cannot assume
    // that there is no padding.
    if (input.isReadable() && !input.isEmpty())
      readIntegers(input, elements[index]);
    arguments[index].elements = elements[index];
  }
  return {.modelFlops = model.evaluate(&Formulas::forward, arguments),
          .executedFlops = kernels.evaluate(&Formulas::executed, arguments),
          .tensorCoreFlops =
              hasTensorCores
                  ? kernels.evaluate(&Formulas::tensorCore, arguments)
                  : Quantity{0},
          .leastBytes = kernels.evaluate(&Formulas::leastBytes, arguments)};
}
