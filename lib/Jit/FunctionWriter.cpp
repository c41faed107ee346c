#include "FunctionWriter.h"

#include "gdn/Runtime/Failure.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

using namespace gdn;
using llvm::formatv;
using llvm::StringRef;

static std::string getType(StringRef shape, DType dtype,
                           StringRef kind = "tensor") {
  return formatv("{0}<{1}x{2}>", kind, shape, getName(dtype));
}

std::string FunctionWriter::getSavedType(StringRef shape) const {
  return formatv("tensor<{0}xf32, #gdn.determinism<{1}>>", shape, mode);
}

const FunctionWriter::Value *
FunctionWriter::findArgument(StringRef argument) const {
  auto found = std::ranges::find(arguments, argument.str(), &Value::name);
  return found == arguments.end() ? nullptr : &*found;
}

void FunctionWriter::addOperand(StringRef operand, StringRef shape,
                                DType dtype) {
  operands.push_back("%" + operand.str());
  operandTypes.push_back(getType(shape, dtype));
  arguments.push_back({operand.str(), operandTypes.back()});
}

void FunctionWriter::addSavedOperand(StringRef operand, StringRef shape) {
  addOperand(operand, shape, DType::F32);
  arguments.back().type = operandTypes.back() = getSavedType(shape);
}

void FunctionWriter::addLike(StringRef operand, StringRef model) {
  operands.push_back("%" + operand.str());
  arguments.push_back({operand.str(), findArgument(model)->type});
}

void FunctionWriter::addKeyword(StringRef keyword, Value argument) {
  keywords +=
      formatv("\n      {0}(%{1} : {2})", keyword, argument.name, argument.type);
  arguments.push_back(std::move(argument));
}

void FunctionWriter::addOptional(StringRef operand, StringRef shape,
                                 std::optional<DType> dtype,
                                 StringRef keyword) {
  if (dtype)
    addKeyword(keyword.empty() ? operand.lower() : keyword.str(),
               {operand.str(), getType(shape, *dtype)});
}

void FunctionWriter::addPool(StringRef shape, DType dtype) {
  // An op that needs a pool takes it before its other keywords.
  std::string others = std::exchange(keywords, "");
  addKeyword("pool", {"pool", getType(shape, dtype, "memref")});
  keywords += others;
}

void FunctionWriter::addScalar(StringRef operand) {
  arguments.push_back({operand.str(), "f32"});
  keywords += formatv("\n      {0}(%{0})", operand);
}

void FunctionWriter::addFlag(StringRef flag, bool isSet) {
  if (isSet)
    attributes.push_back(flag.str());
}

void FunctionWriter::addTiling(const std::optional<Tiling> &tiling) {
  if (!tiling)
    return;
  if (!llvm::all_of(tiling->kind, llvm::isAlnum))
    throwIfFailed(makeFailure(ErrorKind::InvalidArgument,
                              "'{0}' is not the name of a kind of tiling",
                              tiling->kind));
  attributes.push_back(formatv(
      "schedule = #gdn.schedule<{0}, chunk = {1}, slice = {2}, stages = {3}>",
      tiling->kind, tiling->chunk, tiling->slice, tiling->stages));
}

void FunctionWriter::addResult(StringRef result, StringRef shape, DType dtype) {
  results.push_back("%" + result.str());
  resultTypes.push_back(getType(shape, dtype));
  returned.push_back({result.str(), resultTypes.back()});
}

void FunctionWriter::addResultLike(StringRef result, StringRef model,
                                   bool isReturned) {
  const Value *argument = findArgument(model);
  if (!argument)
    return;
  results.push_back("%" + result.str());
  if (isReturned)
    returned.push_back({result.str(), argument->type});
}

void FunctionWriter::addLimbsLike(StringRef result, StringRef model,
                                  bool isReturned) {
  addResultLike(result, model, isReturned);
  if (!isReturned || !findArgument(model))
    return;
  std::string &type = returned.back().type;
  StringRef shape = StringRef(type).split('<').second.rsplit('x').first;
  type = getType(("11x" + shape).str(), DType::I64);
}

void FunctionWriter::addSavedResult(StringRef result, StringRef shape,
                                    bool isReturned) {
  results.push_back("%" + result.str());
  resultTypes.push_back(getSavedType(shape));
  if (isReturned)
    returned.push_back({result.str(), resultTypes.back()});
}

std::string FunctionWriter::finish() const {
  auto list = [](const Texts &texts) { return llvm::join(texts, ", "); };
  auto spell = [](const std::vector<Value> &values, StringRef separator,
                  const char *format) {
    Texts texts;
    for (const Value &value : values)
      texts.push_back(formatv(false, format, value.name, value.type));
    return llvm::join(texts, separator);
  };
  std::string text;
  llvm::raw_string_ostream os(text);
  os << "func.func @" << name << "(\n    "
     << spell(arguments, ",\n    ", "%{0}: {1} {{tile.name = \"{0}\"}")
     << ")\n    -> (" << spell(returned, ", ", "{1} {{tile.name = \"{0}\"}")
     << ") {\n";
  os << "  " << list(results) << " = gdn." << name << " #gdn.determinism<"
     << mode;
  if (segment != 0)
    os << ", segment = " << segment;
  os << "> " << list(operands) << keywords;
  if (!attributes.empty())
    os << "\n      {" << list(attributes) << "}";
  os << "\n      : " << list(operandTypes) << "\n";
  if (!resultTypes.empty())
    os << "      -> " << list(resultTypes) << "\n";
  os << "  return " << spell(returned, ", ", "%{0}") << " : "
     << spell(returned, ", ", "{1}") << "\n}\n";
  return text;
}
