// Writes GdnSignatures.inc from the ops' definitions. Each part of it has a
// macro: GET_SIGNATURES for the table of gdn/Signature/Signature.h,
// GET_GRADIENTS for the backward ops' structs, and GDN_OPERATOR(Op), which is
// called for each gdn::Operator.

#include "llvm/TableGen/Main.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/TableGen/Error.h"
#include "llvm/TableGen/Record.h"

using namespace llvm;

namespace {
struct Field {
  /// Of the place among a program's inputs, which follow the attributes.
  int getRank() const {
    if (isResult || kind == "Gradient")
      return isResult ? 4 : 3;
    return kind == "Pool" || kind == "Integers" ? 2 : note != nullptr;
  }

  std::string name;
  StringRef nameInOp, kind;
  /// A Gdn_Field, or null for an attribute.
  const Record *note = nullptr;
  unsigned position = 0;
  bool isResult = false, isOptional = true;
  std::string like, variable;
};
} // namespace

static SmallVector<StringRef> getWords(const Record &record, StringRef member) {
  SmallVector<StringRef> words;
  SplitString(record.getValueAsString(member), words);
  return words;
}

static void addFields(const Record &op, bool areResults,
                      std::vector<Field> &fields) {
  const DagInit *list = op.getValueAsDag(areResults ? "results" : "arguments");
  bool followsOptional = false;
  for (unsigned i = 0, position = 0; i < list->getNumArgs(); ++i) {
    const Record *type = cast<DefInit>(list->getArg(i))->getDef();
    StringRef name = list->getArgNameStr(i);
    if (type->getName() == "UnitAttr")
      fields.push_back({name.str(), name, "Flag"});
    if (type->getName() == "Gdn_Constant")
      fields.push_back({name.str(), name, "Constant"});
    if (type->getName() == "Gdn_Count")
      fields.push_back({name.str(), name, "Count"});
    if (type->isSubClassOf("Attr") || type->isSubClassOf("AttrDef"))
      continue;
    if (areResults && name == "gradients") {
      for (const Field &of : std::vector(fields))
        if (of.kind == "Variable" || of.kind == "Parameter")
          fields.push_back({"d" + of.name, of.nameInOp, "Gradient", of.note, 0,
                            true, true, of.name, of.name});
      continue;
    }
    if (type->isSubClassOf("OpVariable"))
      type = type->getValueAsDef("constraint");
    bool isOptional = type->isSubClassOf("Optional");
    if (isOptional)
      type = type->getValueAsDef("baseType");
    if (!type->isSubClassOf("Gdn_Field"))
      PrintFatalError(&op, "'" + name + "' needs a type from Signature.td");
    if (followsOptional && (areResults || !op.isSubClassOf("Gdn_Op")))
      PrintFatalError(&op, "'" + name + "' cannot follow an optional value");
    followsOptional = isOptional;
    StringRef alias = type->getValueAsString("publicName");
    fields.push_back({(alias.empty() ? name : alias).str(), name,
                      type->getValueAsString("kind"), type, position++,
                      areResults, isOptional});
  }
}

static SmallVector<Field, 0> getFields(const Record &op) {
  std::vector<Field> fields;
  addFields(op, /*areResults=*/false, fields);
  addFields(op, /*areResults=*/true, fields);
  for (const Record *trait : op.getValueAsListOfDefs("traits")) {
    if (!trait->isSubClassOf("AllTypesMatch") &&
        !trait->isSubClassOf("AllElementTypesMatch"))
      continue;
    std::vector<StringRef> names = trait->getValueAsListOfStrings("values");
    for (StringRef name : drop_begin(names))
      std::ranges::find(fields, name, &Field::nameInOp)->like =
          std::ranges::find(fields, names[0], &Field::nameInOp)->name;
  }
  std::multimap<int, Field> ranked;
  for (const Field &field : fields)
    ranked.emplace(field.getRank(), field);
  return to_vector_of<Field, 0>(make_second_range(ranked));
}

static void writeField(raw_ostream &os, const Record &op, const Field &field,
                       SetVector<StringRef> &dims) {
  os << formatv("  {{.name = \"{0}\", .nameInOp = \"{1}\", .kind = Kind::{2}, ",
                field.name, field.nameInOp, field.kind);
  if (!field.note) {
    os << ".isOptional = true},\n";
    return;
  }
  const Record &note = *field.note;
  for (StringRef member : {"dims", "optionalDims"}) {
    os << "." << member << " = {";
    for (StringRef dim : getWords(note, member)) {
      dims.insert(dim);
      os << formatv("{{\"{0}\", {1}, {2}}, ", dim,
                    find(dims, dim) - dims.begin(),
                    is_contained(getWords(op, "dynamicDims"), dim));
    }
    os << "}, ";
  }
  os << ".types = {";
  for (const Record *type : note.getValueAsListOfDefs("elements"))
    os << "DType::" << type->getName() << ", ";
  auto inSyntax = [&](const Twine &text) {
    return field.variable.empty() &&
           op.getValueAsString("assemblyFormat").contains(text.str());
  };
  bool swaps = note.getValueAsString("dims").ends_with(
      op.getValueAsString("swappedDims"));
  os << formatv("}, .position = {}, .isResult = {}, .isOptional = {}, "
                ".isGate = {}, .carriesMode = {}, .hasKeyword = {}, "
                ".showsType = {}, .like = \"{}\", .variable = \"{}\", "
                ".swapFlag = \"{}\", .rootOf = \"{}\"},\n",
                field.position, field.isResult, field.isOptional,
                note.getValueAsBit("isGate"), note.getValueAsBit("carriesMode"),
                inSyntax("`" + field.nameInOp + "` `(`"),
                inSyntax("type($" + field.nameInOp + ")"), field.like,
                field.variable, swaps ? op.getValueAsString("swapFlag") : "",
                note.getValueAsString("rootOf"));
}

static bool hasMode(const Record &op) {
  return op.getValueAsDag("arguments")->getArgNo("determinism").has_value();
}

static void writeSignature(raw_ostream &os, const Record &op) {
  os << formatv("{{\"{0}\", \"{1}\", {2}, {3}, {{\n",
                op.getValueAsString("opName"), op.getValueAsString("backward"),
                hasMode(op), op.getValueAsBit("hasSegments"));
  SetVector<StringRef> dims;
  for (const Field &field : getFields(op))
    writeField(os, op, field, dims);
  os << "}, {\n";
  for (const Record *limit : op.getValueAsListOfDefs("limits"))
    os << formatv(
        "  {{\"{}\", \"{}\", \"{}\", {}, {}, \"{}\"},\n",
        limit->getValueAsString("dim"), limit->getValueAsString("base"),
        limit->getValueAsString("divisor"), limit->getValueAsInt("least"),
        limit->getValueAsInt("most"), limit->getValueAsString("message"));
  os << "}},\n";
}

static StringRef getClassName(const Record &op) {
  return op.getName().split('_').second;
}

static void writeGradients(raw_ostream &os, const Record &op) {
  std::string members;
  for (const Field &field : getFields(op))
    if (!field.variable.empty())
      members +=
          formatv("  mlir::Value {0} = findResult(op, \"{1}\", ifUsed);\n",
                  convertToCamelFromSnakeCase(field.nameInOp), field.name);
  if (!members.empty())
    os << formatv("template <> struct GradientsOf<class {0}> {{\n"
                  "  mlir::Operation *op;\n  bool ifUsed;\n{1}};\n",
                  getClassName(op), members);
}

static void writeOperator(raw_ostream &os, const Record &op) {
  if (hasMode(op))
    os << "GDN_OPERATOR(" << getClassName(op) << ")\n";
}

static bool writeAll(raw_ostream &os, const RecordKeeper &records) {
  for (auto [macro, write] : {std::pair{"GET_SIGNATURES", &writeSignature},
                              {"GET_GRADIENTS", &writeGradients},
                              {"GDN_OPERATOR", &writeOperator}}) {
    os << "#ifdef " << macro << "\n";
    for (const Record *op : records.getAllDerivedDefinitions("Gdn_Signature"))
      write(os, *op);
    os << "#undef " << macro << "\n#endif\n";
  }
  return false;
}

int main(int argc, char **argv) {
  cl::ParseCommandLineOptions(argc, argv);
  return TableGenMain(argv[0], TableGenMainFn(writeAll));
}
