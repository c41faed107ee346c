// Loops and branches, and the reuse of scratch across them.

#include "Kernels.h"

#include <functional>
#include <random>

using namespace gdn::test;

namespace {

constexpr int kSize = 32, kElements = kSize * kSize;

/// Writes a random kernel on square tiles and, alongside, a C++ function that
/// does the same. Tiles are reused at random, so they are read late, yielded
/// twice, swapped, and overwritten while still needed.
class RandomKernel {
public:
  explicit RandomKernel(unsigned seed) : engine(seed) {
    text = R"(
      !t = tensor<32x32xf32>  !v = tensor<32xf32>  !m = memref<4x32x32xf32>
      tile.kernel @random(%m: !m, %c2: index) {
        %c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %c3 = arith.constant 3 : index
        %small = arith.constant dense<0.125> : !t
    )";
    for (int i = 0; i < 3; ++i)
      addLoad(program);
    addOps(program, 12, 0);
    for (int place = 0; place < kPlaces; ++place)
      addStore(program, visible[visible.size() - 1 - place], place);
    text += "}";
  }

  static constexpr int kPlaces = 4;
  const std::string &getText() const { return text; }

  Floats interpret(Floats initial) {
    memory = std::move(initial);
    run(program);
    return memory;
  }

private:
  using Steps = std::vector<std::function<void()>>;

  static void run(const Steps &steps) {
    for (const auto &step : steps)
      step();
  }
  static std::string name(int tile) { return "%t" + std::to_string(tile); }
  int choose(size_t count) { return static_cast<int>(engine() % count); }
  /// Mostly a recent tile, so that little of the kernel is dead.
  int pick() {
    size_t reach =
        choose(4) ? std::min<size_t>(4, visible.size()) : visible.size();
    return visible[visible.size() - 1 - choose(reach)];
  }
  int declare() {
    tiles.emplace_back(kElements);
    return static_cast<int>(tiles.size() - 1);
  }

  /// Adds ops that make `$r` from `$a`, `$b` and `$c`; `element` is their
  /// meaning.
  void add(Steps &steps, const std::string &ops,
           float (*element)(const Floats &a, const Floats &b, const Floats &c,
                            int i, int j)) {
    int a = pick(), b = pick(), c = pick(), r = declare();
    text +=
        fill(ops + "\n",
             {{"a", name(a)}, {"b", name(b)}, {"c", name(c)}, {"r", name(r)}});
    steps.emplace_back([=, this] {
      for (int i = 0; i < kSize; ++i)
        for (int j = 0; j < kSize; ++j)
          tiles[r][i * kSize + j] = element(tiles[a], tiles[b], tiles[c], i, j);
    });
    visible.push_back(r);
  }

  void addArithmetic(Steps &steps) {
    using In = const Floats &;
    switch (choose(5)) {
    case 0:
      return add(steps, "$r = arith.subf $a, $b : !t",
                 [](In a, In b, In, int i, int j) {
                   return a[i * kSize + j] - b[i * kSize + j];
                 });
    case 1:
      return add(steps, "$r = math.fma $a, %small, $b : !t",
                 [](In a, In b, In, int i, int j) {
                   return std::fma(a[i * kSize + j], 0.125F, b[i * kSize + j]);
                 });
    case 2:
      return add(steps, "$r = tile.transpose $a : !t",
                 [](In a, In, In, int i, int j) { return a[j * kSize + i]; });
    case 3:
      return add(steps, R"($r_max = tile.reduce max $a axis 0 : !t
                           $r = tile.broadcast $r_max axis 1 : !v -> !t)",
                 [](In a, In, In, int i, int) {
                   float most = a[i];
                   for (int k = 1; k < kSize; ++k)
                     most = std::max(most, a[k * kSize + i]);
                   return most;
                 });
    default:
      return add(steps, "$r = tile.dot $a, $b, $c : !t, !t -> !t",
                 [](In a, In b, In c, int i, int j) {
                   float sum = c[i * kSize + j];
                   for (int k = 0; k < kSize; ++k)
                     sum = std::fma(a[i * kSize + k], b[k * kSize + j], sum);
                   return sum;
                 });
    }
  }

  static std::string window(int place) {
    return "%m[%c" + std::to_string(place) + ", %c0, %c0] along [1, 2]";
  }

  void addLoad(Steps &steps) {
    int r = declare(), place = choose(kPlaces);
    text += name(r) + " = tile.load " + window(place) + " : !m -> !t\n";
    steps.emplace_back([=, this] {
      std::copy_n(&memory[place * kElements], kElements, tiles[r].begin());
    });
    visible.push_back(r);
  }

  void addStore(Steps &steps, int tile, int place) {
    text += "tile.store " + name(tile) + ", " + window(place) + " : !t -> !m\n";
    steps.emplace_back([=, this] {
      std::copy_n(tiles[tile].begin(), kElements, &memory[place * kElements]);
    });
  }

  void addLoop(Steps &steps, int depth) {
    using Three = std::array<int, 3>;
    Three initial{pick(), pick(), pick()};
    Three arguments{declare(), declare(), declare()};
    Three results{declare(), declare(), declare()};
    int trips = choose(8) ? 2 : 0;
    text += name(results[0]) + ", " + name(results[1]) + ", " +
            name(results[2]) + " = scf.for " + name(results[0]) +
            "_i = %c0 to %c" + std::to_string(trips) + " step %c1 iter_args(";
    for (int i = 0; i < 3; ++i)
      text += (i ? ", " : "") + name(arguments[i]) + " = " + name(initial[i]);
    text += ") -> (!t, !t, !t) {\n";

    size_t outside = visible.size();
    visible.insert(visible.end(), arguments.begin(), arguments.end());
    Steps body;
    addOps(body, 1 + choose(4), depth + 1);
    Three yielded{pick(), pick(), pick()};
    text += "scf.yield " + name(yielded[0]) + ", " + name(yielded[1]) + ", " +
            name(yielded[2]) + " : !t, !t, !t\n}\n";
    visible.resize(outside);
    visible.insert(visible.end(), results.begin(), results.end());

    auto assign = [this](Three to, Three from) {
      std::array values{tiles[from[0]], tiles[from[1]], tiles[from[2]]};
      for (int i = 0; i < 3; ++i)
        tiles[to[i]] = values[i];
    };
    steps.emplace_back([=] {
      assign(arguments, initial);
      for (int trip = 0; trip < trips; ++trip) {
        run(body);
        assign(arguments, yielded);
      }
      assign(results, arguments);
    });
  }

  void addOps(Steps &steps, int count, int depth) {
    for (int i = 0; i < count; ++i) {
      int kind = choose(10);
      if (kind == 0)
        addLoad(steps);
      else if (kind == 1)
        addStore(steps, pick(), choose(kPlaces));
      else if (kind < 4 && depth < 2)
        addLoop(steps, depth);
      else
        addArithmetic(steps);
    }
  }

  std::mt19937 engine;
  std::string text;
  Steps program;
  std::vector<int> visible;
  std::vector<Floats> tiles;
  Floats memory;
};

TEST(ControlFlow, RandomKernelsMatchAnInterpreter) {
  int checked = 0;
  for (unsigned seed = 0; seed < 40; ++seed) {
    RandomKernel random(seed);
    Floats memory = makeRandom(RandomKernel::kPlaces * kElements, seed);
    Floats expected = random.interpret(memory);
    // Repeated products can overflow, and the interpreter's max drops a NaN.
    if (!std::ranges::all_of(expected,
                             [](float x) { return std::isfinite(x); }))
      continue;
    ++checked;
    Kernel(random.getText()).run(memory, {addressOf(memory), 2});
    ASSERT_EQ(findDifference(memory, expected), "") << random.getText();
  }
  EXPECT_GE(checked, 30);
}

TEST(ControlFlow, ScalarsAndTilesCarriedThroughBranches) {
  Kernel kernel(R"(
    !t = tensor<16xf32>  !m = memref<8x16xf32>
    tile.kernel @fibonacci(%o: !m, %n: index) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %true = arith.constant true
      %half = arith.constant 0.5 : bf16
      %one = arith.constant dense<1.0> : !t
      scf.for %i = %c0 to %n step %c1 iter_args(%a = %one, %even = %true, %b = %one, %h = %half)
          -> (!t, i1, !t, bf16) {
        %sum = arith.addf %a, %b : !t
        %wide = arith.extf %h : bf16 to f32
        %offset = tile.splat %wide : !t
        %shifted = arith.addf %a, %offset : !t
        scf.if %even {
          tile.store %a, %o[%i, %c0] along [1] : !t -> !m
        } else {
          tile.store %shifted, %o[%i, %c0] along [1] : !t -> !m
        }
        %odd = arith.xori %even, %true : i1
        %negated = arith.negf %wide : f32
        %narrow = arith.truncf %negated : f32 to bf16
        scf.yield %b, %odd, %sum, %narrow : !t, i1, !t, bf16
      }
    })");
  const float rows[] = {1, 0.5F, 2, 2.5F, 5, 7.5F, 13, 20.5F};
  for (int n : {0, 1, 8}) {
    Floats o(8 * 16), expected = o;
    for (int i = 0; i < n * 16; ++i)
      expected[i] = rows[i / 16];
    kernel.run(o, {addressOf(o), n});
    EXPECT_EQ(o, expected);
  }
}

} // namespace
