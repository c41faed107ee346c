// The gdn-print-flops pass.

#include "gdn/Flops/Analysis/Passes.h"
#include "gdn/Flops/Analysis/Rows.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace gdn::flops {
#define GEN_PASS_DEF_PRINTFLOPS
#include "gdn/Flops/Analysis/Passes.h.inc"
} // namespace gdn::flops

using namespace mlir;
using namespace gdn::flops;

namespace {

struct PrintFlops : gdn::flops::impl::PrintFlopsBase<PrintFlops> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    registerInterfaces(registry);
  }

  void runOnOperation() override {
    markAllAnalysesPreserved();
    for (func::FuncOp entry : findEntries(getOperation()))
      if (llvm::Error error = print(entry, llvm::outs())) {
        emitError(entry.getLoc(), toString(std::move(error)));
        return signalPassFailure();
      }
    llvm::outs().flush();
  }

  llvm::Expected<std::vector<Image>> parseImages() const {
    std::vector<Image> parsed;
    for (StringRef text : images) {
      auto [height, width] = text.split('x');
      Image &image = parsed.emplace_back();
      if (height.getAsInteger(10, image.height) ||
          width.getAsInteger(10, image.width))
        return llvm::createStringError("an image is given as HxW, not as '" +
                                       text + "'");
    }
    return parsed;
  }

  llvm::Error print(func::FuncOp entry, raw_ostream &os) {
    llvm::Expected<Formulas> formulas = analyze(entry, convention);
    if (!formulas)
      return formulas.takeError();
    std::vector<Image> rowImages;
    if (llvm::Error error = parseImages().moveInto(rowImages))
      return error;

    RowBinder binder(*formulas);
    std::optional<ArrayRef<Argument>> arguments;
    if (!lengths.empty() || !images.empty())
      if (llvm::Error error =
              binder.bind({*lengths, rowImages}).moveInto(arguments))
        return error;
    auto spell = [&](const Formula &formula) {
      if (!arguments)
        return toString(formula, formulas->atoms, formulas->names);
      llvm::Expected<Count> value = formulas->evaluate(formula, *arguments);
      return value ? gdn::flops::toString(*value)
                   : "unknown, because " + toString(value.takeError());
    };

    os << "FLOPs of @" << entry.getName() << "\n";
    for (const Part<Formula> &part : formulas->parts)
      os << "  " << gdn::flops::getName(part.kind)
         << (part.label.empty() ? "" : " in ") << part.label << ": "
         << spell(part.forward) << "; training " << spell(part.training)
         << "\n";
    os << "  forward: " << spell(formulas->forward) << "\n"
       << "  training: " << spell(formulas->training) << "\n"
       << "  executed: " << spell(formulas->executed) << "\n"
       << "  tensor cores: " << spell(formulas->tensorCore) << "\n"
       << "  least bytes: " << spell(formulas->leastBytes) << "\n";
    return llvm::Error::success();
  }
};

} // namespace
