// Tensors from numbers, and a fixture that parses one function.

#ifndef GDN_TEST_UNIT_REFERENCE_HARNESS_H
#define GDN_TEST_UNIT_REFERENCE_HARNESS_H

#include "gdn/Dialect/Gdn/IR/Gdn.h"
#include "gdn/Reference/RandomInputs.h"
#include "gdn/Reference/Reference.h"

#include "mlir/Parser/Parser.h"

#include <gmock/gmock.h>

#include <cmath>

namespace gdn::reference {

using namespace testing;
using llvm::cantFail;

using Numbers = std::vector<double>;

inline HostTensor make(Element element, const Extents &shape,
                       const Numbers &values) {
  HostTensor tensor = cantFail(HostTensor::zeros(element, shape));
  for (auto [index, value] : llvm::enumerate(values))
    tensor.set(index, value);
  return tensor;
}

inline Numbers read(const HostTensor &tensor, int64_t start = 0,
                    int64_t step = 1) {
  Numbers values;
  for (int64_t i = start; i < tensor.getNumElements(); i += step)
    values.push_back(tensor.get(i));
  return values;
}

inline double getNorm(const HostTensor &tensor, int64_t start, int64_t size) {
  double sum = 0;
  for (int64_t i = start; i < start + size; ++i)
    sum += tensor.get(i) * tensor.get(i);
  return std::sqrt(sum);
}

class ReferenceTest : public Test {
protected:
  void parse(const std::string &text) {
    context.loadDialect<GdnDialect>();
    module = mlir::parseSourceString<mlir::ModuleOp>(text, &context);
    if (!module)
      throw std::runtime_error("the test's IR does not parse");
    function = *module->getOps<mlir::func::FuncOp>().begin();
  }

  std::string getRefusal(const Extents &lengths) {
    return toString(makeRandomInputs(function, lengths, 0).takeError());
  }

  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
  mlir::OwningOpRef<mlir::ModuleOp> module;
  mlir::func::FuncOp function;
};

} // namespace gdn::reference

#endif // GDN_TEST_UNIT_REFERENCE_HARNESS_H
