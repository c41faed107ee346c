#include "ProgramText.h"

#include "Files.h"

#include "gdn/Compiler/IrContext.h"
#include "gdn/Reference/RandomInputs.h"
#include "gdn/Runtime/Failure.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace gdn;
using namespace gdn::cli;

struct ProgramText::Parsed {
  IrContext context;
  mlir::OwningOpRef<mlir::ModuleOp> module;
};

ProgramText::ProgramText(std::string name, std::string text)
    : name(std::move(name)), text(std::move(text)) {}

ProgramText::~ProgramText() = default;

ProgramText ProgramText::read(const std::string &path) {
  return {path == "-" ? "<stdin>" : path, readText(path, kIrText)};
}

mlir::func::FuncOp ProgramText::getFunction() {
  if (!parsed) {
    parsed = std::make_unique<Parsed>();
    parsed->module = parsed->context.parse(text, name);
  }
  if (!parsed->module || parsed->module->getOps<mlir::func::FuncOp>().empty())
    throw Error(ErrorKind::InvalidProgram, name + " holds no function");
  return *parsed->module->getOps<mlir::func::FuncOp>().begin();
}

bool ProgramText::hasReference() {
  return reference::canEvaluate(getFunction());
}

std::vector<HostTensor>
ProgramText::makeRandomInputs(const Program &program,
                              llvm::ArrayRef<int64_t> lengths, uint64_t seed) {
  const char *culprit = "--random and --seq-lens";
  std::vector<HostTensor> inputs = valueOrBlame(
      culprit, reference::makeRandomInputs(getFunction(), lengths, seed));
  // Only the compiler knows the size of a slot.
  for (auto [spec, input] : llvm::zip_equal(program.getInputs(), inputs))
    if (spec.dtype == DType::U8 && spec.shape.size() == 2 &&
        spec.shape[1] != kDynamicSize)
      input = valueOrBlame(
          culprit,
          HostTensor::zeros(Element::U8, {input.getShape()[0], spec.shape[1]}));
  return inputs;
}

std::vector<reference::Comparison>
ProgramText::check(llvm::ArrayRef<HostTensor> inputs,
                   llvm::ArrayRef<HostTensor> results) {
  std::vector<reference::Result> expected = valueOrBlame(
      "the reference of " + name, reference::evaluate(getFunction(), inputs));
  std::vector<reference::Comparison> comparisons;
  for (auto [got, want] : llvm::zip_equal(results, expected)) {
    if (got.getShape() != want.values.getShape())
      throw Error(ErrorKind::Internal,
                  "a result is " + describeShape(got.getShape()) +
                      ", but the reference's is " +
                      describeShape(want.values.getShape()));
    comparisons.push_back(reference::compare(got, want));
  }
  return comparisons;
}
