// The FLOP analysis against counts that are made one by one.

#include "gdn/Dialect/Gdn/IR/Gdn.h"
#include "gdn/Flops/Analysis/Interface.h"
#include "gdn/Flops/Analysis/Rows.h"

#include "mlir/Parser/Parser.h"
#include "llvm/Support/FormatVariadic.h"

#include <gmock/gmock.h>

#include <random>

using namespace mlir;
using namespace gdn;
using namespace gdn::flops;
using llvm::cantFail;
using llvm::formatv;
using testing::HasSubstr;
using Numbers = std::vector<int64_t>;

namespace {

class FlopsAnalysis : public testing::Test {
protected:
  FlopsAnalysis() { context.loadDialect<GdnDialect>(); }

  Formulas analyzeText(const std::string &text,
                       Convention convention = Convention::Exact) {
    auto module = parseSourceString<ModuleOp>(text, &context);
    if (!module)
      throw std::runtime_error("cannot parse:\n" + text);
    return cantFail(analyze(*module, convention));
  }

  /// The model FLOPs, or why they are unknown.
  static std::string count(const Formulas &formulas,
                           ArrayRef<Argument> arguments) {
    llvm::Expected<Count> value =
        formulas.evaluate(formulas.forward, arguments);
    return value ? flops::toString(*value) : toString(value.takeError());
  }

  int64_t pick(int64_t least, int64_t most) {
    return least + int64_t(random() % uint64_t(most - least + 1));
  }

  Numbers pickAscending(int64_t count, int64_t most) {
    Numbers numbers;
    while (count-- > 0)
      numbers.push_back(pick(0, most));
    llvm::sort(numbers);
    return numbers;
  }

  MLIRContext context{MLIRContext::Threading::DISABLED};
  std::mt19937_64 random{3};
};

TEST_F(FlopsAnalysis, EveryOpAnswersForItself) {
  DialectRegistry registry;
  registerInterfaces(registry);
  context.appendDialectRegistry(registry);
  std::vector<std::string> with, without;
  for (RegisteredOperationName op : context.getRegisteredOperations())
    if (llvm::is_contained({"gdn", "tile"}, op.getDialectNamespace()))
      (op.hasInterface<CountableOpInterface>() ? with : without)
          .push_back(op.getStringRef().str());
  EXPECT_THAT(with, testing::IsSupersetOf({"gdn.linear", "tile.dot"}));
  // The analysis walks these, as it does functions and calls.
  EXPECT_THAT(without,
              testing::UnorderedElementsAre("tile.kernel", "tile.launch"));
}

//===----------------------------------------------------------------------===//
// Masks
//===----------------------------------------------------------------------===//

struct Attention {
  /// One head of size 1, so a pair is 4 FLOPs.
  std::string getText() const {
    return formatv(R"(
      !t = tensor<?x?x1x1xf32>
      func.func @f(%q: !t, %k: !t, %cu: tensor<?xi32> {{tile.name = "cu"},
                   %spans: tensor<?x2xi32>) -> !t {{
        %o = gdn.attention #gdn.determinism<det>
            #gdn.mask<{0}, window = {1}, chunk = {2}> %q, %k, %k {3} {4}
            : !t, !t, !t -> !t
        return %o : !t
      })",
                   isCausal ? "causal" : "bidirectional", window, chunk,
                   isPacked ? "cu_seqlens(%cu : tensor<?xi32>)" : "",
                   hasSpans ? "spans(%spans : tensor<?x2xi32>)" : "");
  }

  /// For the rows `query` and `key` of a sequence that starts at `first`.
  bool allows(int64_t query, int64_t key, int64_t first,
              const Numbers &spans) const {
    bool inOneSpan = false;
    for (size_t at = 0; at < spans.size(); at += 2)
      inOneSpan |= spans[at] <= std::min(query, key) &&
                   std::max(query, key) < spans[at + 1];
    int64_t distance = isCausal ? query - key : std::abs(query - key);
    return (!isCausal || key <= query || inOneSpan) &&
           (!window || distance < window) &&
           (!chunk || (query - first) / chunk == (key - first) / chunk);
  }

  bool isCausal, isPacked, hasSpans;
  int64_t window, chunk;
};

TEST_F(FlopsAnalysis, AllowedPairsAreThoseOfTheMask) {
  for (int kind = 0; kind < 32 * 8; ++kind) {
    Attention op{bool(kind & 1), bool(kind & 2), (kind & 5) == 5,
                 kind & 8 ? pick(1, 20) : 0, kind & 16 ? pick(1, 20) : 0};
    Formulas formulas = analyzeText(op.getText());
    for (int round = 0; round < 20; ++round) {
      // A packed row may have empty sequences, padding, and spans across both.
      int64_t keys = pick(0, 60);
      int64_t queries = op.isPacked ? keys : pick(0, keys);
      int64_t batch = op.isPacked || op.hasSpans ? 1 : pick(0, 3);
      Numbers edges =
          op.isPacked ? pickAscending(pick(0, 5), keys) : Numbers{keys};
      edges.insert(edges.begin(), 0);
      Numbers spans = pickAscending(op.hasSpans ? 2 * pick(0, 3) : 0, keys);

      int64_t pairs = 0;
      for (size_t n = 0; n + 1 < edges.size(); ++n)
        for (int64_t i = edges[n] + keys - queries; i < edges[n + 1]; ++i)
          for (int64_t j = edges[n]; j < edges[n + 1]; ++j)
            pairs += batch * op.allows(i, j, edges[n], spans);

      Argument arguments[] = {{{batch, queries, 1, 1}},
                              {{batch, keys, 1, 1}},
                              {{std::ssize(edges)}, edges},
                              {{std::ssize(spans) / 2, 2}, spans}};
      ASSERT_EQ(count(formulas, arguments), std::to_string(4 * pairs))
          << op.getText() << "\n"
          << queries << " of " << keys << ", edges "
          << testing::PrintToString(edges) << ", spans "
          << testing::PrintToString(spans);
    }
  }
}

TEST_F(FlopsAnalysis, BoundariesThatCannotBeReadAreNamed) {
  Formulas formulas = analyzeText(Attention{true, true}.getText());
  Argument arguments[] = {{{1, 9, 1, 1}}, {{1, 9, 1, 1}}, {{3}}, {{0, 2}}};
  EXPECT_EQ(count(formulas, arguments), "the elements of 'cu' are not given");
  for (Numbers edges : {Numbers{0, 5, 4}, Numbers{0, 5}}) {
    arguments[2].elements = edges;
    EXPECT_EQ(count(formulas, arguments),
              "the elements of 'cu' are too few or out of order");
  }
  EXPECT_EQ(count(formulas, {}), "the sizes of 'cu' are not given");
}

TEST_F(FlopsAnalysis, FewerKeysThanQueriesHaveNoCount) {
  Argument arguments[] = {{{1, 9, 1, 1}}, {{1, 8, 1, 1}}};
  EXPECT_THAT(count(analyzeText(Attention{true}.getText()), arguments),
              HasSubstr("has fewer keys than queries"));
}

TEST_F(FlopsAnalysis, PaddingIsNoModelWork) {
  // 2 x 5 channels x 3 taps a token.
  Formulas formulas = analyzeText(R"(
    func.func @f(%x: tensor<1x?x5xf32>, %w: tensor<5x3xf32>,
                 %pool: memref<?x5x2xf32>, %slots: tensor<?xi32>,
                 %cu: tensor<?xi32>) {
      %y = gdn.causal_conv1d_update #gdn.determinism<det> %x, %w
          pool(%pool : memref<?x5x2xf32>) slots(%slots : tensor<?xi32>)
          cu_seqlens(%cu : tensor<?xi32>) : tensor<1x?x5xf32>, tensor<5x3xf32>
      return
    })");
  Argument arguments[] = {{{1, 10, 5}}, {{5, 3}}, {{9, 5, 2}}, {{3}}, {{4}}};
  EXPECT_EQ(count(formulas, arguments), "300");
  Numbers edges{0, 1, 3, 7}, slots{4, -1, 0};
  arguments[4].elements = edges;
  EXPECT_EQ(count(formulas, arguments), "210");
  arguments[3].elements = slots;
  EXPECT_EQ(count(formulas, arguments), "150");
}

//===----------------------------------------------------------------------===//
// Control flow
//===----------------------------------------------------------------------===//

/// Writes random loops and branches around products of 2 FLOPs, together with
/// closures that run them.
class ControlFlow : public FlopsAnalysis {
protected:
  /// Takes the values in scope, and gives how many products ran.
  using Run = std::function<int64_t(Numbers values)>;

  Run writeBlock(int64_t scope, int depth) {
    using Apply = int64_t (*)(int64_t, int64_t);
    static const std::pair<const char *, Apply> kOps[] = {
        {"addi", [](int64_t a, int64_t b) { return a + b; }},
        {"subi", [](int64_t a, int64_t b) { return a - b; }},
        {"minsi", [](int64_t a, int64_t b) { return std::min(a, b); }},
        {"maxsi", [](int64_t a, int64_t b) { return std::max(a, b); }},
        // From here on, the second operand is 3.
        {"muli", [](int64_t a, int64_t b) { return a * b; }},
        {"divsi", [](int64_t a, int64_t b) { return a / b; }},
        {"remsi", [](int64_t a, int64_t b) { return a % b; }},
        {"ceildivsi",
         [](int64_t a, int64_t b) { return llvm::divideCeilSigned(a, b); }},
        {"floordivsi",
         [](int64_t a, int64_t b) { return llvm::divideFloorSigned(a, b); }},
        {"shrsi", [](int64_t a, int64_t b) { return a >> b; }}};
    if (depth == 0) {
      text += "gdn.linear #gdn.determinism<det> %one, %w : !one, !w -> !one\n";
      return [](Numbers) { return 1; };
    }
    int64_t a = pick(0, scope - 1), b = pick(0, scope - 1);
    if (pick(0, 2) > 0) {
      int64_t which = pick(0, std::ssize(kOps) - 1);
      b = which >= 4 ? 0 : b;
      text += formatv("%v{0} = arith.{1} %v{2}, %v{3} : index\n", scope,
                      kOps[which].first, a, b);
      return [=, rest = writeBlock(scope + 1, depth - 1)](Numbers values) {
        values.push_back(kOps[which].second(values[a], values[b]));
        return rest(values);
      };
    }
    return pick(0, 1) ? writeLoop(a, b, scope, depth)
                      : writeBranch(a, b, scope, depth);
  }

  Run writeLoop(int64_t from, int64_t to, int64_t scope, int depth) {
    text += formatv("scf.for %v{0} = %v{1} to %v{2} step %v0 {{\n", scope, from,
                    to);
    Run body = writeBlock(scope + 1, depth - 1);
    text += "}\n";
    return [=](Numbers values) {
      int64_t products = 0;
      for (values.push_back(values[from]); values.back() < values[to];
           values.back() += values[0])
        products += body(values);
      return products;
    };
  }

  Run writeBranch(int64_t a, int64_t b, int64_t scope, int depth) {
    // Bit 0, 1 or 2 is set if it holds for less, equal or greater.
    static const char *kPredicates[] = {"",    "slt", "eq", "sle",
                                        "sgt", "ne",  "sge"};
    int64_t predicate = pick(1, 6);
    text += formatv("%c{0} = arith.cmpi {1}, %v{2}, %v{3} : index\n"
                    "scf.if %c{0} {{\n",
                    depth, kPredicates[predicate], a, b);
    Run yes = writeBlock(scope, depth - 1);
    text += "} else {\n";
    Run no = writeBlock(scope, depth - 1);
    text += "}\n";
    return [=](Numbers values) {
      int bit = (values[a] >= values[b]) + (values[a] > values[b]);
      return predicate >> bit & 1 ? yes(values) : no(values);
    };
  }

  std::string text;
};

TEST_F(ControlFlow, RandomLoopsAndBranchesCountAsTheyRun) {
  int withSeveralProducts = 0;
  for (int program = 0; program < 400; ++program) {
    text = R"(
      !one = tensor<1x1x1xf32>
      !w = tensor<1x1xf32>
      func.func @f(%x: tensor<?x?xf32>, %one: !one, %w: !w) {
        %v0 = arith.constant 3 : index
        %v1 = arith.constant 0 : index
        %first = arith.constant 1 : index
        %v2 = tensor.dim %x, %v1 : tensor<?x?xf32>
        %v3 = tensor.dim %x, %first : tensor<?x?xf32>
    )";
    Run run = writeBlock(4, 8);
    Formulas formulas = analyzeText(text + "return }");
    for (int round = 0; round < 5; ++round) {
      int64_t a = pick(0, 20), b = pick(0, 20), products = run({3, 0, a, b});
      ASSERT_EQ(count(formulas, Argument{{a, b}}), std::to_string(2 * products))
          << text << "with " << a << " and " << b;
      withSeveralProducts += products > 1;
    }
  }
  EXPECT_GT(withSeveralProducts, 200);
}

/// Functions of which each calls the one before twice, down to 2 FLOPs.
std::string writeCallTree(int height) {
  std::string text = R"(
    !x = tensor<1x1x1xf32>
    !w = tensor<1x1xf32>
    func.func private @f0(%x: !x, %w: !w) {
      gdn.linear #gdn.determinism<det> %x, %w : !x, !w -> !x
      return
    })";
  for (int level = 1; level <= height; ++level)
    text += formatv(R"(
      func.func private @f{0}(%x: !x, %w: !w) {{
        call @f{1}(%x, %w) : (!x, !w) -> ()
        call @f{1}(%x, %w) : (!x, !w) -> ()
        return
      })",
                    level, level - 1);
  return text;
}

TEST_F(ControlFlow, EqualCallsAreWalkedOnce) {
  EXPECT_EQ(count(analyzeText(writeCallTree(99)), {}),
            "1267650600228229401496703205376"); // 2^100
}

TEST_F(ControlFlow, AModuleNeedsOneEntryOfBoundedDepth) {
  auto refuse = [&](const std::string &text) {
    auto module = parseSourceString<ModuleOp>(text, &context);
    return toString(analyze(*module).takeError());
  };
  EXPECT_THAT(refuse(writeCallTree(300)), HasSubstr("nest more than 200 deep"));
  EXPECT_EQ(refuse(""), "there is no function to count");
  EXPECT_THAT(refuse("func.func @a() { return } func.func @b() { return }"),
              HasSubstr("none calls @a or @b; make the others private"));
}

TEST_F(ControlFlow, FormulasThatExplodeAreUnknown) {
  // `step` is repeated, with {0} before and {1} after it.
  auto repeat = [&](const char *step, int times, const std::string &end = "") {
    text = R"(
      !x = tensor<1x?x1xf32>
      !w = tensor<1x1xf32>
      func.func @f(%x: !x, %w: !w) {
        %one = arith.constant 1 : index
        %three = arith.constant 3 : index
        %v0 = tensor.dim %x, %one : !x
    )";
    for (int level = 0; level < times; ++level)
      text += formatv(step, level, level + 1);
    text += formatv("%y = tensor.empty(%v{0}) : !x\n", times);
    text += "gdn.linear #gdn.determinism<det> %y, %w : !x, !w -> !x\n";
    return count(analyzeText(text + end + "return }"), Argument{{1, 2, 1}});
  };
  EXPECT_THAT(repeat("%v{1} = arith.muli %v{0}, %v{0} : index\n", 64),
              HasSubstr("'arith.muli'"));
  EXPECT_EQ(repeat("%v{1} = arith.remsi %v{0}, %three : index\n", 1000),
            "its formula nests too deeply");
  EXPECT_EQ(repeat("scf.for %v{1} = %one to %three step %three {{ // {0}\n", 70,
                   std::string(70, '}')),
            "more than 64 loops are nested");
}

//===----------------------------------------------------------------------===//
// Rows
//===----------------------------------------------------------------------===//

TEST_F(FlopsAnalysis, RowsAddUpAndARefusedOneAddsNothing) {
  Formulas formulas =
      analyzeText(Attention{.isCausal = false, .isPacked = true}.getText());
  RowCounter counter(formulas);
  constexpr int64_t kLong = 10'000'000'000;
  cantFail(counter.add({Numbers{kLong, 2}}));
  cantFail(counter.add({}));
  cantFail(counter.add({Numbers{0, 1}}, /*times=*/9));
  EXPECT_THAT(toString(counter.add({Numbers{7, -1}})), HasSubstr("negative"));

  std::vector<Part<Count>> parts = counter.getParts();
  ASSERT_EQ(parts.size(), 1U);
  EXPECT_EQ(flops::toString(parts[0].forward), "400000000000000000052");
  EXPECT_EQ(flops::toString(parts[0].training), "1200000000000000000156");
  EXPECT_EQ(toDouble(parts[0].training), 1.2e21);
  EXPECT_EQ(toInt64(parts[0].training), std::nullopt);
}

TEST(FitImage, RoundsAsTheImageProcessorsDo) {
  ImageLayout merged{.patch = 16, .merge = 2};
  EXPECT_EQ(fit({864, 1150}, merged), (Image{864, 1152}));
  EXPECT_EQ(fit({48, 80}, merged), (Image{64, 64}));
  EXPECT_EQ(fit({1, 47}, merged), (Image{32, 32}));
  EXPECT_EQ(fit({5, 2000}, {.patch = 14, .side = 896}), (Image{896, 896}));
  EXPECT_EQ(fit({336, 337}, {.patch = 14, .tile = 336}), (Image{336, 672}));
}

} // namespace
