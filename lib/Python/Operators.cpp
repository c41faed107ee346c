// The operators, and their signatures. An operator's INPUTS and RESULTS are the
// fields of its signature, in order, with None for one that is absent. The
// length of a segment comes before them.

#include "Call.h"

#include "gdn/Signature/Description.h"

#include <tvm/ffi/container/array.h>

#include <cmath>

using namespace gdn;
using namespace gdn::python;
using namespace gdn::signature;

/// The first tensor that has a dimension gives its size, and the program then
/// checks the others.
static void take(Call &call, const Field &field, Description &described) {
  if (field.kind == Kind::Flag)
    return described.set(field, call.take<bool>() ? std::optional(DType())
                                                  : std::nullopt);
  if (field.kind == Kind::Count) {
    described.withCount(field.name, call.take<int64_t>());
    return;
  }
  if (field.kind == Kind::Constant) {
    auto given = call.take<ffi::Optional<double>>();
    described.withConstant(field.name,
                           given ? std::optional<float>(*given) : std::nullopt);
    return;
  }
  if (field.kind == Kind::Scalar) {
    // One program serves the default and any other value.
    auto given = call.take<ffi::Optional<double>>();
    if (!given && !field.rootOf.empty())
      given = 1 / std::sqrt(described.size(field.rootOf));
    if (given)
      call.addScalar(field.name, *given);
    return described.set(field, given ? std::optional(DType()) : std::nullopt);
  }
  if (!field.isOptional && field.optionalDims.size() != 0)
    described.hasOptionalDims = call.peekRank() == int(field.getRank(true));
  // A gradient's shape follows from its variable's, and may have limbs.
  int rank = field.variable.empty()
                 ? int(field.getRank(described.hasOptionalDims))
                 : -1;
  const DLTensor *tensor =
      field.isResult ? call.takeResult(field.name, rank)
                     : call.takeTensor(field.name, rank, field.isOptional);
  described.set(field, tensor ? fromDLPack(tensor->dtype) : std::nullopt);
  bool isSwapped = tensor && described.has(field.swapFlag);
  for (int axis = 0; tensor && axis < rank; ++axis)
    if (Dim dim = field.getDim(axis, isSwapped);
        !dim.isDynamic && described.size(dim) == 0)
      described.size(dim) = tensor->shape[axis];
}

Fields python::makeOperators(Purpose purpose) {
  Fields operators;
  for (const Signature &op : getAll())
    operators.Set(std::string(op.name),
                  exposeCall([&op, purpose](Call &call) -> ffi::Any {
                    auto segment = call.take<int64_t>();
                    Description described(op, purpose != Purpose::RunNondet,
                                          op.hasSegments ? segment : 0);
                    for (const Field &field : op.fields)
                      take(call, field, described);
                    if (purpose == Purpose::WriteIr)
                      return described.toIR();
                    if (purpose == Purpose::SizeSlots)
                      return int64_t(getSlotBytes(getJit(), described,
                                                  call.getCompileOptions()));
                    return call.finish(
                        compile(getJit(), described, call.getCompileOptions()));
                  }));
  return operators;
}

static const char *getName(Kind kind) {
  switch (kind) {
  case Kind::Flag:
    return "flag";
  case Kind::Count:
    return "count";
  case Kind::Constant:
  case Kind::Scalar:
    return "scalar";
  case Kind::Pool:
    return "pool";
  case Kind::Boundaries:
    return "boundaries";
  case Kind::Gradient:
    return "gradient";
  case Kind::Variable:
  case Kind::Parameter:
  case Kind::Integers:
  case Kind::Output:
    return "tensor";
  }
}

static Fields describe(const Field &field) {
  ffi::Array<ffi::String> dims, optionalDims, types;
  for (Dim dim : field.dims)
    dims.push_back(std::string(dim.name));
  for (Dim dim : field.optionalDims)
    optionalDims.push_back(std::string(dim.name));
  for (DType type : field.types)
    types.push_back(getName(type));
  return {{"name", std::string(field.name)},
          {"kind", getName(field.kind)},
          {"dims", dims},
          {"optional_dims", optionalDims},
          {"types", types},
          {"is_result", field.isResult},
          {"is_optional", field.isOptional},
          {"like", std::string(field.like)},
          {"variable", std::string(field.variable)},
          {"swap_flag", std::string(field.swapFlag)}};
}

static Fields describe(const Limit &limit) {
  return {{"least", limit.least},
          {"most", limit.most},
          {"base", std::string(limit.base)},
          {"divisor", std::string(limit.divisor)}};
}

Fields python::getSignatures() {
  Fields signatures;
  for (const Signature &op : getAll()) {
    ffi::Array<Fields> fields;
    Fields limits;
    for (const Field &field : op.fields) {
      fields.push_back(describe(field));
      for (Dim dim : field.dims)
        if (!dim.isDynamic)
          limits.Set(std::string(dim.name),
                     describe(Limit{.least = 1, .most = kMaxStaticSize}));
    }
    for (const Limit &limit : op.limits)
      limits.Set(std::string(limit.dim), describe(limit));
    signatures.Set(std::string(op.name),
                   Fields{{"backward", std::string(op.backward)},
                          {"fields", fields},
                          {"limits", limits}});
  }
  return signatures;
}
