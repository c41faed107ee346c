// Programs that Python compiles from text.

#include "Call.h"

#include <tvm/ffi/container/array.h>

using namespace gdn;
using namespace gdn::python;

using Shape = ffi::Array<int64_t>;

static ffi::Array<Fields> describe(const std::vector<TensorSpec> &specs) {
  ffi::Array<Fields> list;
  for (const TensorSpec &spec : specs)
    list.push_back({{"name", spec.name},
                    {"dtype", getName(spec.dtype)},
                    {"shape", Shape(spec.shape)},
                    {"is_scalar", spec.isScalar},
                    {"is_in_place", spec.isInPlace}});
  return list;
}

static ffi::Any toAny(const Quantity &quantity) {
  return quantity.value ? ffi::Any(*quantity.value) : ffi::Any();
}

static Tensors takeInputs(Call &call, const Program &program) {
  for (const TensorSpec &spec : program.getInputs())
    if (spec.isScalar)
      call.addScalar(spec.name, call.take<double>());
    else
      call.takeTensor(spec.name, std::ssize(spec.shape));
  return call.getInputs(program);
}

static Fields compile(const std::string &text, const std::string &device,
                      const std::string &schedule) {
  Program program = getJit().compile(text, {device, schedule});

  auto getShapes = [program](Call &call) {
    Sizes sizes = program.getSizes(takeInputs(call, program));
    ffi::Array<Shape> shapes;
    for (const std::vector<int64_t> &shape : sizes.resultShapes)
      shapes.push_back(Shape(shape));
    return shapes;
  };
  auto getCost = [program](Call &call) {
    RunCost cost = program.getCost(takeInputs(call, program));
    return Fields{{"model_flops", toAny(cost.modelFlops)},
                  {"executed_flops", toAny(cost.executedFlops)},
                  {"tensor_core_flops", toAny(cost.tensorCoreFlops)},
                  {"least_bytes", toAny(cost.leastBytes)}};
  };
  auto run = [program](Call &call) {
    takeInputs(call, program);
    for (const TensorSpec &spec : program.getResults())
      call.takeResult(spec.name, std::ssize(spec.shape));
    return call.finish(program);
  };
  return {{"name", program.getName()},
          {"device", program.getDevice()},
          {"inputs", describe(program.getInputs())},
          {"results", describe(program.getResults())},
          {"get_shapes", exposeCall(getShapes)},
          {"get_cost", exposeCall(getCost)},
          {"run", exposeCall(run)}};
}

void python::addPrograms(Fields &module) {
  module.Set("compile", expose(compile));
}
