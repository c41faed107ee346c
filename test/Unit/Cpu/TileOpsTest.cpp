// The arithmetic of the tile dialect, against plain loops.

#include "Kernels.h"

#include "llvm/ADT/APFloat.h"

using namespace gdn::test;

namespace {

using Shape = std::vector<int>;
struct Input {
  Shape shape;
  Floats values;
};

std::string spell(const Shape &shape) {
  std::string text;
  for (int size : shape)
    text += std::to_string(size) + "x";
  return text;
}

/// Runs `body`, which makes %r of type !r from %a, %b, ... of types !a, !b, ...
Floats evaluate(const std::vector<Input> &inputs, const Shape &shape,
                const std::string &body) {
  std::string types, arguments, loads;
  auto declare = [&](const std::string &name, const Shape &sizes,
                     const std::string &access) {
    std::map<std::string, std::string> values{
        {"name", name},
        {"sizes", spell(sizes)},
        {"window",
         sizes.size() == 1 ? "[%c0] along [0]" : "[%c0, %c0] along [0, 1]"}};
    types += fill("!$name = tensor<$sizesf32> !m$name = memref<$sizesf32>\n",
                  values);
    arguments += fill(
        arguments.empty() ? "%m$name: !m$name" : ", %m$name: !m$name", values);
    return fill(access, values);
  };
  Slots slots;
  for (const Input &input : inputs) {
    loads += declare(std::string(1, static_cast<char>('a' + slots.size())),
                     input.shape,
                     "%$name = tile.load %m$name$window : !m$name -> !$name\n");
    slots.push_back(addressOf(input.values));
  }
  std::string store =
      declare("r", shape, "\ntile.store %r, %mr$window : !r -> !mr");
  Floats result(shape.size() == 1 ? shape[0] : shape[0] * shape[1], -7);
  slots.push_back(addressOf(result));
  Kernel(types + "tile.kernel @test(" + arguments +
         ") {\n%c0 = arith.constant 0 : index\n" + loads + body + store + "}")
      .run(result, slots);
  return result;
}

Input makeInput(int rows, int columns, unsigned seed) {
  return {{rows, columns}, makeRandom(rows * columns, seed)};
}

Input transposed(const Input &input) {
  int rows = input.shape[0], columns = input.shape[1];
  Input result{{columns, rows}, input.values};
  for (int i = 0; i < rows; ++i)
    for (int j = 0; j < columns; ++j)
      result.values[j * rows + i] = input.values[i * columns + j];
  return result;
}

//===----------------------------------------------------------------------===//
// tile.dot
//===----------------------------------------------------------------------===//

/// The documented order, so results must match to the bit.
Floats multiply(const Input &a, const Input &b, Floats sums) {
  int rows = a.shape[0], depth = a.shape[1], columns = b.shape[1];
  for (int i = 0; i < rows; ++i)
    for (int j = 0; j < columns; ++j)
      for (int k = 0; k < depth; ++k)
        sums[i * columns + j] =
            std::fma(a.values[i * depth + k], b.values[k * columns + j],
                     sums[i * columns + j]);
  return sums;
}

TEST(Dot, IsOneChainOfFusedMultiplyAdds) {
  for (auto [m, k, n] : {std::array{16, 16, 16},
                         {16, 128, 16},
                         {16, 128, 128},
                         {128, 16, 128},
                         {48, 32, 80},
                         {80, 48, 48}}) {
    Input a = makeInput(m, k, 1), b = makeInput(k, n, 2),
          c = makeInput(m, n, 3);
    EXPECT_SAME_FLOATS(
        evaluate({a, b, c}, {m, n}, "%r = tile.dot %a, %b, %c : !a, !b -> !r"),
        multiply(a, b, c.values))
        << m << "x" << k << "x" << n;
  }
}

TEST(Dot, TransposedOperandsAndFusedAccumulator) {
  Input a = makeInput(32, 48, 1), b = makeInput(48, 64, 2),
        c = makeInput(32, 64, 3);
  Floats squares = c.values;
  for (float &value : squares)
    value *= value;
  EXPECT_SAME_FLOATS(evaluate({transposed(a), transposed(b), c}, {32, 64}, R"(
      %lhs = tile.transpose %a : !a
      %rhs = tile.transpose %b : !b
      %squares = arith.mulf %c, %c : !c
      %r = tile.dot %lhs, %rhs, %squares : tensor<32x48xf32>, tensor<48x64xf32> -> !r)"),
                     multiply(a, b, squares));
}

TEST(Dot, SixteenBitOperands) {
  using llvm::APFloat;
  for (auto [type, format] :
       {std::pair{"bf16", &APFloat::BFloat()}, {"f16", &APFloat::IEEEhalf()}}) {
    auto rounded = [&, format = format](Input input) {
      for (float &value : input.values) {
        APFloat narrow(value);
        bool inexact = false;
        narrow.convert(*format, APFloat::rmNearestTiesToEven, &inexact);
        value = narrow.convertToFloat();
      }
      return input;
    };
    Input a = makeInput(16, 32, 1), b = makeInput(32, 48, 2);
    EXPECT_SAME_FLOATS(evaluate({transposed(a), b}, {16, 48},
                                fill(R"(
          %zero = arith.constant dense<0.0> : !r
          %narrow = arith.truncf %a : !a to tensor<32x16x$T>
          %lhs = tile.transpose %narrow : tensor<32x16x$T>
          %rhs = arith.truncf %b : !b to tensor<32x48x$T>
          %r = tile.dot %lhs, %rhs, %zero : tensor<16x32x$T>, tensor<32x48x$T> -> !r)",
                                     {{"T", type}})),
                       multiply(rounded(a), rounded(b), Floats(16 * 48)));
  }
}

//===----------------------------------------------------------------------===//
// Sums
//===----------------------------------------------------------------------===//

/// Reduces the rows of `input` in each of the ways that the op offers.
std::vector<Floats> reduceRows(const std::string &kind, const Input &input) {
  int rows = input.shape[0], columns = input.shape[1];
  std::string reduce = "tile.reduce " + kind + " %a axis ";
  Input first{{columns},
              {input.values.begin(), input.values.begin() + columns}};
  return {evaluate({input}, {rows}, "%r = " + reduce + "1 : !a"),
          evaluate({transposed(input)}, {rows}, "%r = " + reduce + "0 : !a"),
          {evaluate({first}, {16},
                    "%s = " + reduce + "0 : !a\n%r = tile.splat %s : !r")[0]}};
}

TEST(Reduce, Add) {
  for (int columns : {16, 80}) {
    Input input = makeInput(48, columns, 1);
    for (const Floats &sums : reduceRows("add", input)) {
      for (size_t i = 0; i < sums.size(); ++i) {
        double exact = 0;
        for (int j = 0; j < columns; ++j)
          exact += input.values[i * columns + j];
        EXPECT_NEAR(sums[i], exact, 4e-6) << i;
      }
    }
  }
}

TEST(Reduce, MaxKeepsNan) {
  Input input = makeInput(32, 48, 1);
  for (float &value : input.values)
    value -= 2;
  Floats expected;
  for (auto row = input.values.begin(); row != input.values.end(); row += 48)
    expected.push_back(*std::max_element(row, row + 48));
  for (auto [row, column] : {std::pair{3, 0}, {4, 21}, {31, 47}})
    expected[row] = input.values[row * 48 + column] = kNan;
  for (const Floats &maxima : reduceRows("max", input))
    EXPECT_SAME_FLOATS(maxima, Floats(expected.begin(),
                                      expected.begin() + std::ssize(maxima)));
}

TEST(Cumsum, AddsInOrderAndIgnoresLaterElements) {
  Floats values = makeRandom(80, 1);
  values[70] = kNan;
  Floats expected = values;
  for (size_t i = 1; i < expected.size(); ++i)
    expected[i] += expected[i - 1];
  EXPECT_SAME_FLOATS(
      evaluate({{{80}, values}}, {80}, "%r = tile.cumsum %a : !a"), expected);
}

TEST(TriInverse, InvertsAndIgnoresTheUpperPart) {
  for (int n : {16, 32, 48, 64, 128}) {
    Input l = makeInput(n, n, n);
    for (int i = 0; i < n; ++i)
      for (int j = 0; j < n; ++j)
        l.values[i * n + j] = j < i ? l.values[i * n + j] / 4 : kNan;
    Floats t = evaluate({l}, {n, n}, "%r = tile.tri_inverse %a : !a");
    for (int i = 0; i < n; ++i) {
      for (int j = 0; j < n; ++j) {
        double product = t[i * n + j];
        for (int k = 0; k < i; ++k)
          product += static_cast<double>(l.values[i * n + k]) * t[k * n + j];
        ASSERT_NEAR(product, i == j, j < i ? 1e-5 : 0)
            << n << ": " << i << ", " << j;
      }
    }
  }
}

TEST(TriInverse, NanStaysInLaterRowsOfTheTriangle) {
  Input l = makeInput(32, 32, 1);
  l.values[20 * 32 + 3] = kNan;
  Floats t = evaluate({l}, {32, 32}, "%r = tile.tri_inverse %a : !a");
  EXPECT_TRUE(std::isnan(t[20 * 32 + 3]));
  for (int i = 0; i < 32; ++i)
    for (int j = i < 20 ? 0 : i; j < 32; ++j)
      ASSERT_FALSE(std::isnan(t[i * 32 + j])) << i << ", " << j;
}

//===----------------------------------------------------------------------===//
// Moving elements
//===----------------------------------------------------------------------===//

TEST(Transpose, MovesEveryElementType) {
  Input input = makeInput(32, 48, 1);
  for (size_t i = 0; i < input.values.size(); ++i)
    input.values[i] = std::round(input.values[i] * 100) + 0.0F;
  Floats expected = transposed(input).values;
  auto check = [&](const std::string &type, const std::string &there,
                   const std::string &back) {
    std::string body = there + "\n%t = tile.transpose %s : $from\n" + back;
    EXPECT_SAME_FLOATS(
        evaluate({input}, {48, 32},
                 fill(body, {{"from", "tensor<32x48x" + type + ">"},
                             {"to", "tensor<48x32x" + type + ">"}})),
        expected)
        << type;
  };
  for (const char *type : {"bf16", "f16"})
    check(type, "%s = arith.truncf %a : !a to $from",
          "%r = arith.extf %t : $to to !r");
  check("i32", "%s = arith.bitcast %a : !a to $from",
        "%r = arith.bitcast %t : $to to !r");
  check("i64", R"(%i = arith.bitcast %a : !a to tensor<32x48xi32>
                  %s = arith.extsi %i : tensor<32x48xi32> to $from)",
        R"(%j = arith.trunci %t : $to to tensor<48x32xi32>
           %r = arith.bitcast %j : tensor<48x32xi32> to !r)");
  for (float &value : expected)
    value = value < 0 ? -1 : 0;
  check("i1", R"(%zero = arith.constant dense<0.0> : !a
                 %s = arith.cmpf olt, %a, %zero : !a)",
        "%r = arith.sitofp %t : $to to !r");
}

TEST(Broadcast, BothAxes) {
  Floats a = makeRandom(32, 1), b = makeRandom(48, 2), expected;
  for (float row : a)
    for (float column : b)
      expected.push_back(row - column);
  EXPECT_SAME_FLOATS(evaluate({{{32}, a}, {{48}, b}}, {32, 48}, R"(
      %rows = tile.broadcast %a axis 1 : !a -> !r
      %columns = tile.broadcast %b axis 0 : !b -> !r
      %r = arith.subf %rows, %columns : !r)"),
                     expected);
}

TEST(Broadcast, MasksFromIota) {
  Input input = makeInput(32, 32, 1);
  Floats expected = input.values;
  for (int i = 0; i < 32; ++i)
    for (int j = 0; j < 32; ++j)
      if (j > i || i >= 21 || j >= 21)
        expected[i * 32 + j] = 0;
  EXPECT_SAME_FLOATS(evaluate({input}, {32, 32}, R"(
      %zero = arith.constant dense<0.0> : !r
      %limit = arith.constant dense<21> : tensor<32xi32>
      %i = tile.iota : tensor<32xi32>
      %rows = tile.broadcast %i axis 1 : tensor<32xi32> -> tensor<32x32xi32>
      %columns = tile.broadcast %i axis 0 : tensor<32xi32> -> tensor<32x32xi32>
      %lower = arith.cmpi sle, %columns, %rows : tensor<32x32xi32>
      %inside = arith.cmpi slt, %i, %limit : tensor<32xi32>
      %row_inside = tile.broadcast %inside axis 1 : tensor<32xi1> -> tensor<32x32xi1>
      %column_inside = tile.broadcast %inside axis 0 : tensor<32xi1> -> tensor<32x32xi1>
      %both = arith.andi %row_inside, %column_inside : tensor<32x32xi1>
      %mask = arith.andi %both, %lower : tensor<32x32xi1>
      %r = arith.select %mask, %a, %zero : tensor<32x32xi1>, !r)"),
                     expected);
}

} // namespace
