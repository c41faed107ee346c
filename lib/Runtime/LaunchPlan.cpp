// The arithmetic of launch plans, and their text.

#include "gdn/Runtime/LaunchPlan.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/CheckedArithmetic.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

using namespace gdn;
using namespace gdn::plan;
using llvm::formatv;

std::optional<int64_t> plan::apply(Opcode opcode, int64_t lhs, int64_t rhs) {
  auto left = static_cast<uint64_t>(lhs), right = static_cast<uint64_t>(rhs);
  bool divides = rhs != 0 && (lhs != INT64_MIN || rhs != -1);
  std::optional<int64_t> none;
  switch (opcode) {
  case Opcode::Add:
    return llvm::checkedAdd(lhs, rhs);
  case Opcode::Sub:
    return llvm::checkedSub(lhs, rhs);
  case Opcode::Mul:
    return llvm::checkedMul(lhs, rhs);
  case Opcode::DivS:
    return divides ? lhs / rhs : none;
  case Opcode::DivU:
    return rhs ? static_cast<int64_t>(left / right) : none;
  case Opcode::CeilDivS:
    return divides ? llvm::divideCeilSigned(lhs, rhs) : none;
  case Opcode::CeilDivU:
    return rhs ? static_cast<int64_t>(llvm::divideCeil(left, right)) : none;
  case Opcode::RemS:
    return divides ? lhs % rhs : none;
  case Opcode::Min:
    return std::min(lhs, rhs);
  case Opcode::Max:
    return std::max(lhs, rhs);
  default:
    llvm_unreachable("not an arithmetic opcode");
  }
}

namespace {
/// Spells values out as expressions, which are easier to read than steps.
class Printer {
public:
  Printer(const LaunchPlan &plan, llvm::raw_ostream &os) : plan(plan), os(os) {
    for (const Step &step : plan.steps)
      texts.push_back(spell(step));
  }

  void print() {
    os << "plan " << plan.name << "\n";
    for (const Input &input : plan.inputs)
      print(input);
    for (const Requirement &requirement : plan.requirements)
      print(requirement);
    for (const Contents &check : plan.contents)
      print(check);
    for (const Reach &check : plan.reaches)
      os << formatv("  positions {0} slots {1} records {2} stamp {3}\n",
                    plan.inputs[check.positions.input].spec.name,
                    plan.inputs[check.slots.input].spec.name,
                    plan.inputs[check.records].spec.name, check.stamp);
    for (const Result &result : plan.results) {
      os << formatv("  result {0}: {1} [", result.spec.name,
                    getName(result.spec.dtype));
      llvm::interleaveComma(result.sizes, os,
                            [&](ValueId size) { os << texts[size]; });
      os << "]\n";
    }
    for (auto [index, part] : llvm::enumerate(plan.temporaries))
      os << formatv("  temporary{0}: {1} bytes at {2}\n", index,
                    texts[part.bytes], texts[part.offset]);
    os << "  workspace " << texts[plan.workspaceBytes] << " bytes\n";
    for (const Launch &launch : plan.launches) {
      os << formatv("  launch kernel{0} for {1} programs\n", launch.kernel,
                    texts[launch.programs]);
      for (const Slot &slot : launch.slots)
        os << "    " << spellBase(slot) << texts[slot.value] << "\n";
    }
  }

private:
  std::string spell(const Step &step) {
    auto input = [&] { return plan.inputs[step.lhs].spec.name; };
    switch (step.opcode) {
    case Opcode::Constant:
      return std::to_string(step.lhs);
    case Opcode::Size:
      return formatv("{0}.size{1}", input(), step.rhs);
    case Opcode::Stride:
      return formatv("{0}.stride{1}", input(), step.rhs);
    case Opcode::Scalar:
      return input();
    case Opcode::Check:
      return "";
    default:
      break;
    }
    static constexpr std::array kFormats = {
        "({0} + {1})",        "({0} - {1})",    "({0} * {1})",
        "({0} / {1})",        "divu({0}, {1})", "ceildiv({0}, {1})",
        "ceildivu({0}, {1})", "({0} % {1})",    "min({0}, {1})",
        "max({0}, {1})"};
    std::string text = formatv(kFormats[llvm::to_underlying(step.opcode) -
                                        llvm::to_underlying(Opcode::Add)],
                               texts[step.lhs], texts[step.rhs]);
    if (text.size() <= kLongestExpression)
      return text;
    // Shared subexpressions would otherwise make the text grow exponentially.
    std::string name = formatv("%{0}", texts.size());
    os << name << " = " << text << "\n";
    return name;
  }

  std::string spellBase(const Slot &slot) const {
    switch (slot.base) {
    case Base::None:
      return "";
    case Base::Input:
      return formatv("&{0} + ", plan.inputs[slot.index].spec.name);
    case Base::Result:
      return formatv("&{0} + ", plan.results[slot.index].spec.name);
    case Base::Temporary:
      return formatv("&temporary{0} + ", slot.index);
    }
    llvm_unreachable("unknown base");
  }

  void printList(const std::vector<int64_t> &list, int64_t dynamic) {
    os << " [";
    llvm::interleaveComma(list, os, [&](int64_t item) {
      os << (item == dynamic ? "?" : std::to_string(item));
    });
    os << "]";
  }

  void print(const Input &input) {
    os << "  input " << input.spec.name << ": " << getName(input.spec.dtype);
    if (!input.spec.isScalar) {
      printList(input.spec.shape, kDynamicSize);
      os << " strides";
      printList(input.strides, kDynamicStride);
    }
    if (input.alignment)
      os << " aligned to " << input.alignment;
    if (input.spec.isInPlace)
      os << " in place";
    os << "\n";
  }

  void print(const Requirement &requirement) {
    static constexpr std::array kSigns = {" == ", " <= ", " >= "};
    os << "  require " << texts[requirement.lhs]
       << kSigns[llvm::to_underlying(requirement.relation)]
       << texts[requirement.rhs];
    if (plan.steps[requirement.condition].opcode != Opcode::Constant)
      os << " if " << texts[requirement.condition] << " > 0";
    os << ": " << requirement.message << "\n";
  }

  void print(const Contents &check) {
    static constexpr std::array kRules = {"boundaries", "slots", "nonnegative",
                                          "spans"};
    os << formatv("  {0} {1} offset {2} count {3} stride {4}",
                  kRules[llvm::to_underlying(check.rule)],
                  plan.inputs[check.input].spec.name, texts[check.offset],
                  texts[check.count], texts[check.stride]);
    if (check.rule == Rule::Spans)
      os << " and " << texts[check.columnStride];
    if (check.rule != Rule::Nonnegative)
      os << " limit " << texts[check.limit];
    os << "\n";
  }

  static constexpr size_t kLongestExpression = 100;

  const LaunchPlan &plan;
  llvm::raw_ostream &os;
  std::vector<std::string> texts;
};
} // namespace

void LaunchPlan::print(llvm::raw_ostream &os) const {
  Printer(*this, os).print();
}
