// Every arith and math op, on tiles and on scalars, against the C++ library.

#include "Kernels.h"

#include "llvm/ADT/APFloat.h"

#include <functional>

using namespace gdn::test;
using llvm::APFloat;

namespace {

/// Applies `body`, which makes %r from %a, %b and %c, to each element. It runs
/// on tiles and on scalars, which must give the same bits. `!in`,
/// `!out`, `!i1`, `!i32` and `!f32` are the tile types, or the scalar ones.
template <typename Out, typename In>
std::vector<Out> map(const std::string &in, const std::string &out,
                     const std::string &body,
                     std::vector<std::vector<In>> operands) {
  const std::string text = R"(
    !in = $open$in$close  !out = $open$out$close
    !i1 = $open i1$close  !i32 = $open i32$close  !f32 = $open f32$close
    tile.kernel @map(%x: memref<3x?x$in>, %o: memref<?x$out>, %step: index) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c2 = arith.constant 2 : index
      %p = tile.program_id 0
      %at = arith.muli %p, %step : index
      %a = $load %x[%c0, %at] $from
      %b = $load %x[%c1, %at] $from
      %c = $load %x[%c2, %at] $from
      $body
      $store
    })";
  auto compileWith = [&](const std::map<std::string, std::string> &form) {
    return Kernel(
        fill(fill(text, form), {{"in", in}, {"out", out}, {"body", body}}));
  };

  constexpr int64_t kTile = 16;
  size_t count = operands.front().size();
  auto padded = static_cast<int64_t>(llvm::alignTo(count, kTile));
  std::vector<In> x(3 * padded, operands.back().back());
  for (size_t i = 0; i < operands.size(); ++i)
    std::copy(operands[i].begin(), operands[i].end(), &x[i * padded]);

  std::vector<Out> tiles(padded), scalars(padded);
  compileWith(
      {{"open", "tensor<16x"},
       {"close", ">"},
       {"load", "tile.load"},
       {"from", "along [1] : memref<3x?x$in> -> !in"},
       {"store", "tile.store %r, %o[%at] along [0] : !out -> memref<?x$out>"}})
      .run(tiles,
           {addressOf(x), padded, padded, addressOf(tiles), padded, kTile},
           {padded / kTile, 1, 1});
  compileWith({{"open", ""},
               {"close", ""},
               {"load", "memref.load"},
               {"from", ": memref<3x?x$in>"},
               {"store", R"(%t = tile.splat %r : tensor<16x$out>
                  tile.store %t, %o[%at] along [0] valid [%c1]
                      : tensor<16x$out> -> memref<?x$out>)"}})
      .run(scalars,
           {addressOf(x), padded, padded, addressOf(scalars), padded, 1},
           {padded, 1, 1});
  if constexpr (std::is_same_v<Out, float>)
    EXPECT_SAME_FLOATS(scalars, tiles) << body;
  else
    EXPECT_TRUE(scalars == tiles) << body;
  tiles.resize(count);
  return tiles;
}

/// Every pair of `values`, as two operands.
template <typename T>
std::vector<std::vector<T>> makePairs(const std::vector<T> &values) {
  std::vector<std::vector<T>> operands(2);
  for (T a : values) {
    for (T b : values) {
      operands[0].push_back(a);
      operands[1].push_back(b);
    }
  }
  return operands;
}

void checkFloatOp(const std::string &body,
                  const std::function<float(float, float)> &reference) {
  Floats values = makeRandom(24, 1);
  values.insert(values.end(), {0.0F, -0.0F, 3e9F, kInfinity, -kInfinity, kNan});
  auto operands = makePairs(values);
  Floats expected;
  for (size_t i = 0; i < operands[0].size(); ++i)
    expected.push_back(reference(operands[0][i], operands[1][i]));
  EXPECT_SAME_FLOATS(map<float>("f32", "f32", body, operands), expected)
      << body;
}

float maximum(float a, float b) {
  return llvm::maximum(APFloat(a), APFloat(b)).convertToFloat();
}

TEST(Elementwise, FloatArithmeticIsExact) {
  checkFloatOp("%r = arith.addf %a, %b : !in", std::plus());
  checkFloatOp("%r = arith.subf %a, %b : !in", std::minus());
  checkFloatOp("%r = arith.mulf %a, %b : !in", std::multiplies());
  checkFloatOp("%r = arith.divf %a, %b fastmath<afn> : !in", std::divides());
  checkFloatOp("%r = arith.negf %a : !in", [](float a, float) { return -a; });
  checkFloatOp("%r = math.absf %a : !in",
               [](float a, float) { return std::abs(a); });
  checkFloatOp("%r = math.fma %a, %b, %a : !in",
               [](float a, float b) { return std::fma(a, b, a); });
  checkFloatOp("%r = arith.maximumf %a, %b : !in", maximum);
  checkFloatOp("%r = arith.minimumf %a, %b : !in",
               [](float a, float b) { return -maximum(-a, -b); });
}

TEST(Elementwise, NeverContracts) {
  checkFloatOp(R"(%m = arith.mulf %a, %b fastmath<contract> : !in
                  %r = arith.addf %m, %a fastmath<contract> : !in)",
               [](float a, float b) { return a * b + a; });
}

TEST(Elementwise, SelectIgnoresTheOtherLane) {
  checkFloatOp(R"(%m = arith.cmpf olt, %a, %b : !in
                  %r = arith.select %m, %a, %b : !i1, !in)",
               [](float a, float b) { return a < b ? a : b; });
  checkFloatOp(R"(%m = arith.cmpf uno, %a, %a : !in
                  %r = arith.select %m, %b, %a : !i1, !in)",
               [](float a, float b) { return std::isnan(a) ? b : a; });
  checkFloatOp(R"(%m = arith.cmpi slt, %step, %c0 : index
                  %r = arith.select %m, %a, %b : !in)",
               [](float, float b) { return b; });
}

TEST(Elementwise, DenormalsAreFlushed) {
  EXPECT_SAME_FLOATS(map<float>("f32", "f32", "%r = arith.mulf %a, %b : !in",
                                std::vector<Floats>{{1e-20F, 1e-40F, 1e-20F},
                                                    {1e-20F, 1e20F, 2.0F}}),
                     Floats({0, 0, 2e-20F}));
}

template <typename T>
void checkIntegerOps(const std::string &type) {
  using U = std::make_unsigned_t<T>;
  constexpr T kBits = sizeof(T) * 8, kMax = std::numeric_limits<T>::max();
  auto check = [&](const std::string &body, const std::vector<T> &lhs,
                   const std::vector<T> &rhs,
                   const std::function<T(T, T)> &reference) {
    std::vector<std::vector<T>> operands(2);
    std::vector<T> expected;
    for (T a : lhs) {
      for (T b : rhs) {
        operands[0].push_back(a);
        operands[1].push_back(b);
        expected.push_back(reference(a, b));
      }
    }
    EXPECT_EQ(map<T>(type, type, body, operands), expected) << body;
  };
  auto op = [](const std::string &name) {
    return "%r = arith." + name + " %a, %b : !in";
  };
  std::vector<T> any{0, 1, -1, 7, -13, 65537, kMax, -kMax};
  std::vector<T> divisors{1, -1, 3, -7, kMax}, shifts{0, 1, 13, kBits - 1};
  check(op("addi"), any, any, [](U a, U b) { return a + b; });
  check(op("subi"), any, any, [](U a, U b) { return a - b; });
  check(op("muli"), any, any, [](U a, U b) { return a * b; });
  check(op("divsi"), any, divisors, std::divides());
  check(op("remsi"), any, divisors, std::modulus());
  check(op("andi"), any, any, std::bit_and());
  check(op("ori"), any, any, std::bit_or());
  check(op("xori"), any, any, std::bit_xor());
  check(op("shli"), any, shifts, [](U a, T b) { return a << b; });
  check(op("shrsi"), any, shifts, [](T a, T b) { return a >> b; });
  check(op("shrui"), any, shifts, [](U a, T b) { return a >> b; });
  check(op("minsi"), any, any, [](T a, T b) { return std::min(a, b); });
  check(op("maxsi"), any, any, [](T a, T b) { return std::max(a, b); });
  check("%r = math.ctlz %a : !in", any, {0},
        [](U a, T) { return std::countl_zero(a); });
  check(R"(%m = arith.cmpi sle, %a, %b : !in
           %r = arith.extsi %m : !i1 to !in)",
        any, any, [](T a, T b) { return a <= b ? -1 : 0; });
}

TEST(Elementwise, I32Arithmetic) { checkIntegerOps<int32_t>("i32"); }
TEST(Elementwise, I64Arithmetic) { checkIntegerOps<int64_t>("i64"); }

TEST(Elementwise, IntegerCasts) {
  using Longs = std::vector<int64_t>;
  using Ints = std::vector<int32_t>;
  Longs longs{-5, (1LL << 40) + 3, (1 << 24) + 1};
  EXPECT_EQ(map<int32_t>("i64", "i32", "%r = arith.trunci %a : !in to !out",
                         std::vector<Longs>{longs}),
            Ints({-5, 3, (1 << 24) + 1}));
  EXPECT_EQ(map<float>("i64", "f32", "%r = arith.sitofp %a : !in to !out",
                       std::vector<Longs>{longs}),
            Floats({-5, 0x1p40F, 0x1p24F}));
  std::vector<Ints> ints{{-5, 0x3f800000}};
  EXPECT_EQ(
      map<int64_t>("i32", "i64", "%r = arith.extsi %a : !in to !out", ints),
      Longs({-5, 0x3f800000}));
  EXPECT_EQ(
      map<float>("i32", "f32", "%r = arith.sitofp %a : !in to !out", ints),
      Floats({-5, 0x3f800000}));
  EXPECT_EQ(
      map<float>("i32", "f32", "%r = arith.bitcast %a : !in to !out", ints)[1],
      1.0F);
}

//===----------------------------------------------------------------------===//
// 16-bit floats
//===----------------------------------------------------------------------===//

float decode(const llvm::fltSemantics &format, uint16_t bits) {
  return APFloat(format, llvm::APInt(16, bits)).convertToFloat();
}

/// Extends all 65536 values. Then rounds each of them, each midpoint between
/// two of them, and the floats on either side of those.
void checkConversions(const std::string &type,
                      const llvm::fltSemantics &format) {
  std::vector<uint16_t> all;
  Floats wide;
  for (unsigned bits = 0; bits <= UINT16_MAX; ++bits) {
    all.push_back(bits);
    wide.push_back(decode(format, bits));
  }
  EXPECT_SAME_FLOATS(map<float>(type, "f32", "%r = arith.extf %a : !in to !out",
                                std::vector<std::vector<uint16_t>>{all}),
                     wide);

  Floats inputs{std::bit_cast<float>(0x7f800001U),
                std::bit_cast<float>(0xffffffffU), 65520.0F,
                std::numeric_limits<float>::max()};
  for (size_t i = 0; i + 1 < wide.size(); ++i) {
    float middle = wide[i] / 2 + wide[i + 1] / 2;
    inputs.insert(inputs.end(), {wide[i], middle, std::nextafter(middle, 0.0F),
                                 std::nextafter(middle, 2 * middle)});
  }
  Floats actual, expected;
  for (uint16_t bits :
       map<uint16_t>("f32", type, "%r = arith.truncf %a : !in to !out",
                     std::vector<Floats>{inputs}))
    actual.push_back(wide[bits]);
  for (float input : inputs) {
    APFloat value(input);
    bool inexact = false;
    value.convert(format, APFloat::rmNearestTiesToEven, &inexact);
    expected.push_back(value.convertToFloat());
  }
  EXPECT_SAME_FLOATS(actual, expected);
}

TEST(Elementwise, BF16Conversions) {
  checkConversions("bf16", APFloat::BFloat());
}
TEST(Elementwise, F16Conversions) {
  checkConversions("f16", APFloat::IEEEhalf());
}

//===----------------------------------------------------------------------===//
// exp, log1p and rsqrt
//===----------------------------------------------------------------------===//

Floats applyMath(const std::string &name, const Floats &inputs) {
  return map<float>("f32", "f32", "%r = math." + name + " %a : !in",
                    std::vector<Floats>{inputs});
}

/// The largest error in ulp over normal floats of every exponent in a range.
double measureError(const std::string &name, double (*reference)(double),
                    float lowest, float highest) {
  constexpr uint64_t kStride = 4099;
  Floats inputs{lowest, highest};
  for (uint64_t bits = 0; bits <= UINT32_MAX; bits += kStride) {
    auto x = std::bit_cast<float>(static_cast<uint32_t>(bits));
    if (std::isnormal(x) && lowest <= x && x <= highest)
      inputs.push_back(x);
  }
  Floats results = applyMath(name, inputs);
  double worst = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    double exact = reference(inputs[i]);
    double error =
        std::abs(results[i] - exact) / std::ldexp(1.0, std::ilogb(exact) - 23);
    worst = std::isnan(error) ? kInfinity : std::max(worst, error);
  }
  return worst;
}

constexpr float kLargest = std::numeric_limits<float>::max();

TEST(Math, Exp) {
  EXPECT_LT(measureError("exp", std::exp, -86.9F, 88.72F), 2);
  EXPECT_SAME_FLOATS(
      applyMath("exp",
                {0, -kInfinity, -1e30F, -88, 88.73F, 1e30F, kInfinity, kNan}),
      Floats({1, 0, 0, 0, kInfinity, kInfinity, kInfinity, kNan}));
}

TEST(Math, Log1p) {
  EXPECT_LT(measureError("log1p", std::log1p, -0.99999994F, kLargest), 2);
  EXPECT_SAME_FLOATS(
      applyMath("log1p",
                {0, -0.0F, 1e-30F, -1, -2, -kInfinity, kInfinity, kNan}),
      Floats({0, -0.0F, 1e-30F, -kInfinity, kNan, kNan, kInfinity, kNan}));
}

TEST(Math, Rsqrt) {
  auto reference = [](double x) { return 1 / std::sqrt(x); };
  EXPECT_LT(measureError("rsqrt", reference, 1.2e-38F, kLargest), 2);
  EXPECT_SAME_FLOATS(applyMath("rsqrt", {4, 0, kInfinity, -1, kNan}),
                     Floats({0.5F, kInfinity, 0, kNan, kNan}));
}

} // namespace
