#include "Kernels.h"

#include "gdn/Dialect/Tile/IR/Tile.h"
#include "gdn/Target/Cpu/CpuBackEnd.h"

#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/Support/FormatVariadic.h"

#include <random>
#include <stdexcept>

using namespace gdn;
using namespace gdn::test;

template <typename T>
static T require(llvm::Expected<T> value) {
  if (!value)
    throw std::runtime_error(toString(value.takeError()));
  return std::move(*value);
}

Target test::getHost() { return require(Target::parse("cpu")); }

Binary test::compile(const std::string &text, const Target &target) {
  mlir::DialectRegistry registry;
  registry.insert<tile::TileDialect>();
  registerCpuDialects(registry);
  mlir::MLIRContext context(registry, mlir::MLIRContext::Threading::DISABLED);
  auto module = mlir::parseSourceString<mlir::ModuleOp>(text, &context);
  mlir::PassManager passes(&context);
  buildCpuPipeline(passes, target);
  if (!module || failed(passes.run(*module)))
    throw std::runtime_error("cannot compile:\n" + text);
  return require(compileCpu(*module, target));
}

Kernel::Kernel(const std::string &text) {
  std::vector<Target> targets(2, getHost());
  targets.back().vectorBits = 128;
#ifdef __x86_64__
  targets.push_back(require(Target::parse("cpu:x86-64-v3")));
#endif
  for (const Target &target : targets)
    variants.emplace_back(
        llvm::formatv("{0} at {1} bits", target.cpu, target.vectorBits),
        require(CpuModule::load(compile(text, target), target)));
}

void Kernel::runAll(std::span<std::byte> output, Slots slots, Grid grid) const {
  llvm::append_range(slots, grid);
  std::vector<std::byte> initial(output.begin(), output.end()), first;
  for (const auto &[name, module] : variants) {
    for (int threads : {1, 3}) {
      llvm::copy(initial, output.begin());
      ASSERT_EQ(toString(module->launch(0, slots, threads)), "");
      if (first.empty())
        first.assign(output.begin(), output.end());
      EXPECT_EQ(std::memcmp(first.data(), output.data(), output.size()), 0)
          << name << " on " << threads << " threads differs from "
          << variants.front().first << " on one";
    }
  }
}

std::string test::fill(std::string text,
                       const std::map<std::string, std::string> &values) {
  for (const auto &[name, value] : values)
    for (size_t at = 0; (at = text.find("$" + name)) != std::string::npos;)
      text.replace(at, name.size() + 1, value);
  return text;
}

Floats test::makeRandom(size_t count, unsigned seed) {
  std::mt19937 engine(seed);
  std::uniform_real_distribution<float> uniform(-1, 1);
  Floats values(count);
  for (float &value : values)
    value = uniform(engine);
  return values;
}

std::string test::findDifference(const Floats &actual, const Floats &expected) {
  if (actual.size() != expected.size())
    return "the sizes differ";
  for (auto [index, got, wanted] : llvm::enumerate(actual, expected))
    if (std::bit_cast<uint32_t>(got) != std::bit_cast<uint32_t>(wanted) &&
        !(std::isnan(got) && std::isnan(wanted)))
      return llvm::formatv("element {0} is {1:e9}, not {2:e9}", index, got,
                           wanted);
  return "";
}
