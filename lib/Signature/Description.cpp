#include "gdn/Signature/Description.h"

#include "gdn/Runtime/Failure.h"

#include "llvm/ADT/StringExtras.h"

#include <bit>

using llvm::formatv;

namespace gdn::signature {

Description::Description(const Signature &op, bool deterministic,
                         int64_t segment)
    : op(&op), deterministic(deterministic), segment(segment) {
  for (const Field &field : op.fields)
    if (!field.isOptional)
      set(field, DType());
}

const Field &Description::getField(Name name) const {
  if (const Field *field = op->find(name))
    return *field;
  throw Error(ErrorKind::Internal, formatv("{0} has no '{1}'", op->name, name));
}

void Description::set(const Field &field, std::optional<DType> type) {
  types[getIndex(field)] = type && !field.like.empty() ? DType() : type;
}

Description &Description::with(Name field, std::optional<DType> type) {
  set(getField(field), type);
  return *this;
}

Description &Description::with(Name field, bool isGiven) {
  return with(field, isGiven ? std::optional(DType::F32) : std::nullopt);
}

Description &Description::with(const std::optional<Tiling> &tiling) {
  if (!tiling)
    return *this;
  if (!llvm::all_of(tiling->kind, llvm::isAlnum))
    throw Error(
        ErrorKind::InvalidArgument,
        formatv("'{0}' is not the name of a kind of tiling", tiling->kind));
  schedule = formatv(
      "schedule = #gdn.schedule<{0}, chunk = {1}, slice = {2}, stages = {3}>",
      tiling->kind, tiling->chunk, tiling->slice, tiling->stages);
  return *this;
}

Description &Description::withConstant(Name field, std::optional<float> value) {
  constants[getIndex(getField(field))] =
      std::bit_cast<uint32_t>(value.value_or(0));
  return with(field, value.has_value());
}

Description &Description::withCount(Name field, int64_t value) {
  if (!llvm::isUInt<31>(value))
    throw Error(ErrorKind::InvalidArgument,
                formatv("'{0}' cannot be {1}", field, value));
  constants[getIndex(getField(field))] = value;
  return with(field, value != 0);
}

bool Description::has(Name name) const {
  const Field *field = name.empty() ? nullptr : op->find(name);
  return field && types[getIndex(*field)];
}

int64_t &Description::size(Name name) {
  for (const Field &field : op->fields)
    for (Dim dim : field.dims)
      if (dim.name == name)
        return size(dim);
  throw Error(ErrorKind::Internal, formatv("{0} has no {1}", op->name, name));
}

DType Description::getElement(const Field &field) const {
  return field.like.empty() ? types[getIndex(field)].value_or(DType::F32)
                            : getElement(getField(field.like));
}

std::string Description::getType(const Field &field) const {
  if (field.kind == Kind::Scalar)
    return "f32";
  bool isLimbs = has("limbs") && !field.variable.empty() &&
                 getField(field.variable).kind == Kind::Parameter;
  std::string text = field.kind == Kind::Pool ? "memref<" : "tensor<";
  if (isLimbs)
    text += std::to_string(kLimbCount) + "x";
  for (size_t axis = 0; axis < field.getRank(hasOptionalDims); ++axis) {
    Dim dim = field.getDim(axis, has(field.swapFlag));
    if (dim.isDynamic)
      text += dim.name == "B" && has("cu_seqlens") ? "1x" : "?x";
    else
      text += std::to_string(sizes[dim.number]) + "x";
  }
  text += getName(isLimbs ? DType::I64 : getElement(field));
  if (field.carriesMode)
    text +=
        formatv(", #gdn.determinism<{0}>", deterministic ? "det" : "nondet");
  return text + ">";
}

std::string Description::toIR() const {
  using Texts = std::vector<std::string>;
  Texts arguments, operands, keywords, attributes, operandTypes;
  Texts results, resultTypes, returned, returnedTypes, namedTypes;
  int needed = 0;
  for (const Field &field : op->fields) {
    bool isGiven = has(field.name);
    if (field.variable.empty() ? field.isOptional && !isGiven
                               : !has(field.variable))
      continue;
    if (field.kind == Kind::Flag) {
      attributes.emplace_back(field.name);
      continue;
    }
    if (field.kind == Kind::Count) {
      attributes.push_back(
          formatv("{0} = {1} : i32", field.name, constants[getIndex(field)]));
      continue;
    }
    if (field.kind == Kind::Constant) {
      attributes.push_back(formatv("{0} = {1:X8} : f32", field.name,
                                   constants[getIndex(field)]));
      continue;
    }
    std::string value = formatv("%{0}", field.name), type = getType(field);
    std::string named = formatv("{0} {{tile.name = \"{1}\"}", type, field.name);
    if (!field.isResult) {
      arguments.push_back(value + ": " + named);
    } else if (isGiven) {
      returned.push_back(value);
      returnedTypes.push_back(type);
      namedTypes.push_back(named);
    }
    if (field.hasKeyword) {
      // Those that the op needs come before the others.
      keywords.insert(field.isOptional ? keywords.end()
                                       : keywords.begin() + needed++,
                      formatv("\n      {0}({1}{2})", field.nameInOp, value,
                              field.showsType ? " : " + type : ""));
      continue;
    }
    (field.isResult ? results : operands).push_back(value);
    if (field.showsType)
      (field.isResult ? resultTypes : operandTypes).push_back(type);
  }
  if (returned.empty())
    throw Error(ErrorKind::InvalidArgument,
                "a backward must want the gradient of at least one input that "
                "its 'forward' has");
  if (!schedule.empty())
    attributes.push_back(schedule);

  auto list = [](const Texts &texts) { return llvm::join(texts, ", "); };
  std::string text;
  llvm::raw_string_ostream os(text);
  os << "func.func @" << op->name << "(\n    "
     << llvm::join(arguments, ",\n    ") << ")\n    -> (" << list(namedTypes)
     << ") {\n  " << list(results) << " = gdn." << op->name;
  if (op->hasMode)
    os << " #gdn.determinism<" << (deterministic ? "det" : "nondet")
       << (segment ? ", segment = " + std::to_string(segment) : "") << ">";
  os << " " << list(operands) << llvm::join(keywords, "");
  if (!attributes.empty())
    os << "\n      {" << list(attributes) << "}";
  os << "\n      : " << list(operandTypes) << "\n";
  if (!resultTypes.empty())
    os << "      -> " << list(resultTypes) << "\n";
  os << "  return " << list(returned) << " : " << list(returnedTypes)
     << "\n}\n";
  return text;
}

} // namespace gdn::signature
