//===- ScalarTest.cpp - The edges of the scalar instructions --------------===//
//
// Expected values follow from the ISA's definitions. test/python/emulator
// covers the ordinary cases against other compilers.
//
//===----------------------------------------------------------------------===//

#include "Harness.h"

#include "llvm/ADT/APFloat.h"

#include <bit>
#include <cfenv>

namespace gdn::emu::test {
namespace {

class Scalar : public Harness {
protected:
  Scalar() { target = "sm_100"; }

  /// Runs `code` and returns what it left in %r0, %d0, %h0 or %p0, whichever it
  /// mentions first.
  uint64_t evaluate(const std::string &code) {
    static constexpr std::pair<const char *, const char *> epilogues[] = {
        {"%r0", "cvt.u64.u32 %d7, %r0;"},
        {"%d0", "mov.b64 %d7, %d0;"},
        {"%h0", "cvt.u64.u16 %d7, %h0;"},
        {"%p0", "selp.u64 %d7, 1, 0, %p0;"}};
    const auto *epilogue = std::ranges::min_element(
        epilogues, {}, [&](auto entry) { return code.find(entry.first); });
    EXPECT_TRUE(succeeds(
        run(code + ";" + epilogue->second + "st.global.u64 [%out], %d7;")));
    return out[0] | uint64_t(out[1]) << 32;
  }

  void check(std::initializer_list<std::pair<const char *, uint64_t>> cases) {
    for (auto [code, expected] : cases)
      EXPECT_EQ(evaluate(code), expected) << code;
  }
};

TEST_F(Scalar, IntegerArithmetic) {
  check({
      {"add.sat.s32 %r0, 0x7fffffff, 1", 0x7fffffff},
      {"sub.sat.s32 %r0, 0x80000000, 1", 0x80000000},
      {"add.u16 %h0, 0xffff, 2", 1},
      {"mul.hi.s32 %r0, -1, 2", 0xffffffff},
      {"mul.hi.u32 %r0, -1, 2", 1},
      {"mul.hi.u64 %d0, -1, -1", ~uint64_t(1)},
      {"mul.wide.s16 %r0, -2, 3", 0xfffffffa},
      {"mad.wide.s32 %d0, -2, 3, 0x100000000", 0xfffffffa},
      {"mul24.lo.s32 %r0, 0x00ffffff, 2", 0xfffffffe},
      {"mad24.hi.u32 %r0, 0x800000, 0x800000, 1", 0x40000001},
      {"div.s32 %r0, -7, 2", 0xfffffffd},
      {"div.s64 %d0, 0x8000000000000000, -1", 0x8000000000000000},
      {"div.u32 %r0, 1, 0", 0xffffffff},
      {"rem.s32 %r0, -7, 2", 0xffffffff},
      {"min.s16 %h0, 0x8000, 1", 0x8000},
      {"min.relu.s32 %r0, -5, 1", 0},
      {"abs.s32 %r0, -5", 5},
      {"sad.s32 %r0, -3, 4, 10", 17},
      {"add.cc.u32 %r1, -1, 1; addc.cc.u32 %r1, -1, 0; addc.u32 %r0, 5, 0", 6},
      {"sub.cc.u64 %d1, 0, 1; subc.cc.u64 %d1, 3, 3; subc.u64 %d0, 5, 0", 4},
      {"mad.lo.cc.u32 %r1, 2, 3, -1; madc.hi.u32 %r0, -1, 2, 0", 2},
  });
}

TEST_F(Scalar, BitManipulation) {
  check({
      {"shl.b32 %r0, 1, 32", 0},
      {"shr.s32 %r0, -8, 100", 0xffffffff},
      {"shr.u16 %h0, 0x8000, 0x10000", 0},
      {"shf.l.wrap.b32 %r0, 0x80000000, 1, 33", 3},
      {"shf.r.clamp.b32 %r0, 1, 2, 33", 2},
      {"bfe.u32 %r0, 0xabcd, 4, 8", 0xbc},
      {"bfe.s32 %r0, 0xabcd, 4, 8", 0xffffffbc},
      {"bfe.s32 %r0, 0x80000000, 40, 8", 0xffffffff},
      {"bfe.s64 %d0, -1, 3, 0", 0},
      {"bfi.b32 %r0, 0xff, 0, 28, 8", 0xf0000000},
      {"bmsk.clamp.b32 %r0, 4, 40", 0xfffffff0},
      {"szext.wrap.s32 %r0, 0x80, 8", 0xffffff80},
      {"prmt.b32 %r0, 0x33221180, 0x77665544, 0x8517", 0xff551177},
      {"lop3.b32 %r0, 0xf0, 0xcc, 0xaa, 0x1e", 0x1e},
      {"clz.b64 %r0, 1", 63},
      {"clz.b32 %r0, 0", 32},
      {"popc.b64 %r0, -1", 64},
      {"brev.b32 %r0, 3", 0xc0000000},
      {"bfind.s32 %r0, -5", 2},
      {"bfind.shiftamt.u32 %r0, 0", 0xffffffff},
      {"cnot.b32 %r0, 0", 1},
      {"mov.b64 %d0, {1, 2, 3, 4}", 0x0004000300020001},
      {"mov.b64 {_, _, _, %h0}, 0x0004000300020001", 4},
      {"mov.b64 {%r1, %r0}, 0x0000000700000001", 7},
  });
}

TEST_F(Scalar, FloatModifiers) {
  // 0f33800000 is half an ulp of 1.
  check({
      {"add.rn.f32 %r0, 0f3F800000, 0f33800000", 0x3f800000},
      {"add.rp.f32 %r0, 0f3F800000, 0f33800000", 0x3f800001},
      {"add.rz.f32 %r0, 0fBF800000, 0fB3800001", 0xbf800000},
      {"fma.rm.f32 %r0, 0fBF800000, 1.0, 0f80000001", 0xbf800001},
      {"div.rz.f64 %d0, 1.0, 10.0", 0x3fb9999999999999},
      {"fma.rn.f32 %r0, 0f3F800001, 0f3F800001, 0fBF800002", 0x28800000},
      {"mul.f32 %r0, 0f00800000, 0.5", 0x00400000},
      {"mul.ftz.f32 %r0, 0f00800000, -0.5", 0x80000000},
      {"mul.ftz.f32 %r0, 0f00400000, 1e10", 0},
      {"add.sat.f32 %r0, 0.75, 0.75", 0x3f800000},
      {"add.sat.f32 %r0, 0f7FC00000, 0.5", 0},
      {"sub.f32 %r0, 0f7F800000, 0f7F800000", 0x7fffffff},
      {"max.f32 %r0, 0f7FC00000, 2.0", 0x40000000},
      {"max.NaN.f32 %r0, 2.0, 0f7FC00000", 0x7fffffff},
      {"min.f32 %r0, 0f00000000, 0f80000000", 0x80000000},
      {"max.f32 %r0, 0f80000000, 0f00000000", 0},
      {"max.f32 %r0, 1.0, 2.0, 4.0", 0x40800000},
      {"min.xorsign.abs.f32 %r0, -4.0, 2.0", 0xc0000000},
      {"copysign.f32 %r0, -1.0, 2.0", 0xc0000000},
      {"ex2.approx.f32 %r0, -127.0", 0x00400000},
      {"ex2.approx.ftz.f32 %r0, -127.0", 0},
      {"lg2.approx.f32 %r0, 0.0", 0xff800000},
      {"rsqrt.approx.f32 %r0, 4.0", 0x3f000000},
      {"div.full.f32 %r0, 0f7F000000, 0f7F000000", 0x3f800000},
      {"div.approx.f32 %r0, 0f7F000000, 0f7F000000", 0},
      {"add.f32x2 %d0, 0x3f80000040000000, 0x3f80000040000000",
       0x4000000040800000},
  });
}

TEST_F(Scalar, HalfArithmetic) {
  check({
      {"add.f16x2 %r0, 0x3c004000, 0x3c004000", 0x40004400},
      {"mul.ftz.f16 %h0, 0x0400, 0x3800", 0},
      {"fma.rn.f32.bf16 %r0, 0x4000, 0x4000, 4.0", 0x41000000},
      {"sub.f32.f16 %r0, 0x4000, 4.0", 0xc0000000},
      {"neg.bf16x2 %r0, 0x3f80c000", 0xbf804000},
      // The product is a tie, and only a fused sum sees the tiny addend.
      {"fma.rn.bf16 %h0, 0x3f88, 0x3f88, 0x0001", 0x3f91},
      {"fma.rn.relu.f16 %h0, 0xbc00, 0x3c00, 0", 0},
      {"ex2.approx.f16x2 %r0, 0x3c000000", 0x40003c00},
  });
}

TEST_F(Scalar, Comparisons) {
  check({
      {"setp.lt.s32 %p0, -1, 0", 1},
      {"setp.lo.u32 %p0, -1, 0", 0},
      {"setp.hs.u64 %p0, 0x100000000, 1", 1},
      {"setp.ne.f32 %p0, 0f7FC00000, 1.0", 0},
      {"setp.neu.f32 %p0, 0f7FC00000, 1.0", 1},
      {"setp.num.f64 %p0, 1.0, 2.0", 1},
      {"setp.eq.ftz.f32 %p0, 0f00000001, 0.0", 1},
      {"setp.lt.f32 %p1|%p0, 0f7FC00000, 1.0", 1},
      {"setp.lt.f16x2 %p1|%p0, 0x00004000, 0x3c003c00", 1},
      {"mov.pred %p1, 1; setp.eq.and.s32 %p0, 1, 1, !%p1", 0},
      {"set.gt.f32.s32 %r0, 2, 1", 0x3f800000},
      {"set.eq.u32.bf16x2 %r0, 0x3f800000, 0x3f803f80", 0xffff0000},
      {"slct.b32.f32 %r0, 1, 2, 0f80000000", 1},
      {"testp.subnormal.f32 %p0, 0f00000001", 1},
      {"testp.finite.f32 %p0, 0f7F800000", 0},
  });
}

TEST_F(Scalar, Conversions) {
  check({
      {"cvt.s64.s8 %d0, 0x180", uint64_t(-128)},
      {"cvt.s8.u32 %r0, 0x1ff", 0xffffffff},
      {"cvt.s16.s32 %d0, 0x8000", uint64_t(-32768)},
      {"cvt.sat.u8.s32 %r0, -5", 0},
      {"cvt.sat.s32.u64 %r0, -1", 0x7fffffff},
      {"cvt.rni.s32.f32 %r0, 2.5", 2},
      {"cvt.rmi.s32.f32 %r0, -0.5", 0xffffffff},
      {"cvt.rzi.s32.f32 %r0, 1e20", 0x7fffffff},
      {"cvt.rzi.u32.f32 %r0, -3.0", 0},
      {"cvt.rzi.s32.f32 %r0, 0f7FC00000", 0},
      {"cvt.rpi.f32.f32 %r0, 1.25", 0x40000000},
      {"cvt.rn.f32.u32 %r0, -1", 0x4f800000},
      {"cvt.rz.f32.u32 %r0, -1", 0x4f7fffff},
      {"cvt.rn.f16.s16 %h0, -2", 0xc000},
      {"cvt.rz.f16.f32 %h0, 1e10", 0x7bff},
      {"cvt.rn.satfinite.bf16.f32 %h0, 0f7F800000", 0x7f7f},
      {"cvt.rn.bf16x2.f32 %r0, 1.0, 2.0", 0x3f804000},
      {"cvt.rn.relu.f16x2.f32 %r0, -1.0, 0f7FC00000", 0x00007fff},
      // Rounding to f32 first would make this a tie.
      {"cvt.rn.f16.f64 %h0, 0d3FF0020000000001", 0x3c01},
      {"cvt.rna.tf32.f32 %r0, 0f3F801000", 0x3f802000},
      {"cvt.rn.tf32.f32 %r0, 0f3F801000", 0x3f800000},
      {"cvt.rna.tf32.f32 %r0, 0f7FFFFFFF", 0x7fffe000},
      {"cvt.rn.f16x2.e5m2x2 %r0, 0x3cc0", 0x3c00c000},
  });
}

TEST_F(Scalar, EveryHalfValueAndTieConvertsLikeAPFloat) {
  using llvm::APFloat;
  config.block = {256};
  config.grid = {256};
  for (std::string type : {"f16", "bf16"}) {
    const auto &format =
        type == "f16" ? APFloat::IEEEhalf() : APFloat::BFloat();
    // For each pattern: its value, then the point halfway to the next pattern
    // and the f32 values on either side of that, each with its rounding.
    std::vector<std::array<uint32_t, 8>> rows(1 << 16);
    memory.addBuffer("rows", rows.data(), rows.size() * 32,
                     BufferKind::Uninitialized);
    std::string body =
        "mad.lo.u32 %r1, %b, 256, %t; mad.wide.u32 %d1, %r1, 32," +
        std::to_string(uintptr_t(rows.data())) +
        "; add.u32 %r2, %r1, 1;"
        "cvt.f32." +
        type + " %r1, %r1; cvt.f32." + type +
        " %r2, %r2; st.global.u32 [%d1], %r1;"
        "sub.f32 %r2, %r2, %r1; fma.rn.f32 %r1, %r2, 0.5, %r1;";
    for (int i = 1; i <= 3; ++i)
      body += "add.s32 %r2, %r1, " + std::to_string(i - 2) + "; cvt.rn." +
              type +
              ".f32 %h0, %r2; cvt.u32.u16 %r3, %h0; st.global.v2.u32 [%d1+" +
              std::to_string(8 * i) + "], {%r2, %r3};";
    ASSERT_TRUE(succeeds(run(body)));
    memory.removeBuffer(rows.data());

    auto convert = [](const llvm::fltSemantics &from, uint32_t bits,
                      const llvm::fltSemantics &to) -> std::optional<uint64_t> {
      APFloat value(from, llvm::APInt(APFloat::getSizeInBits(from), bits));
      bool losesInfo = false;
      value.convert(to, APFloat::rmNearestTiesToEven, &losesInfo);
      if (value.isNaN())
        return std::nullopt;
      return value.bitcastToAPInt().getZExtValue();
    };
    for (uint32_t bits = 0; bits < rows.size(); ++bits) {
      const auto &row = rows[bits];
      ASSERT_EQ(convert(APFloat::IEEEsingle(), row[0], APFloat::IEEEsingle()),
                convert(format, bits, APFloat::IEEEsingle()));
      for (int i = 2; i < 8; i += 2)
        ASSERT_EQ(
            row[i + 1],
            convert(APFloat::IEEEsingle(), row[i], format).value_or(0x7fff))
            << type << " from " << row[i];
    }
  }
}

TEST_F(Scalar, ShortMatrixProducts) {
  // Every element of A is 2, of B 4 and of C 1, so D is 8 * k + 1.
  check({
      {"mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32 {%r0, %r1, %r2, "
       "%r3},"
       "{0x40004000, 0x40004000}, {0x40804080}, {1.0, 1.0, 1.0, 1.0}",
       std::bit_cast<uint32_t>(65.0F)},
      {"mma.sync.aligned.m16n8k4.row.col.f32.tf32.tf32.f32 {%r0, %r1, %r2, "
       "%r3},"
       "{0x40000000, 0x40000000}, {0x40800000}, {1.0, 1.0, 1.0, 1.0}",
       std::bit_cast<uint32_t>(33.0F)},
  });
}

TEST_F(Scalar, NarrowLoadsExtendByTheirType) {
  in[0] = 0x8081;
  check({
      {"ld.global.s8 %r0, [%in]", 0xffffff81},
      {"ld.global.nc.L1::evict_last.u8 %r0, [%in+1]", 0x80},
      {"ld.s16 %d0, [%in]", uint64_t(-0x7f7f)},
      {"ld.global.v2.u64 {%d1, %d0}, [%in+16]", 0x700000006},
      {"ld.global.v8.u32 {_, _, _, _, _, _, _, %r0}, [%in+32]", 15},
  });
}

TEST_F(Scalar, Atomics) {
  config.block = {1};
  auto apply = [&](const std::string &instruction) {
    return evaluate("st.shared.u32 [smem], 5;" + instruction +
                    "; ld.shared.u32 %r0, [smem]");
  };
  EXPECT_EQ(apply("red.shared.min.s32 [smem], -1"), 0xffffffff);
  EXPECT_EQ(apply("red.shared.min.u32 [smem], -1"), 5U);
  EXPECT_EQ(apply("red.shared.inc.u32 [smem], 5"), 0U);
  EXPECT_EQ(apply("red.shared.dec.u32 [smem], 3"), 3U);
  EXPECT_EQ(apply("red.shared.xor.b32 [smem], 3"), 6U);
  EXPECT_EQ(apply("atom.shared.cas.b32 %r1, [smem], 4, 9"), 5U);
  EXPECT_EQ(apply("atom.shared.cas.b32 %r1, [smem], 5, 9"), 9U);
  EXPECT_EQ(apply("atom.shared.exch.b32 %r1, [smem], 0;"
                  "red.shared.add.u32 [smem], %r1"),
            5U);
  EXPECT_EQ(apply("red.shared.add.noftz.f16x2 [smem], 0x3c000001"),
            0x3c000006U);
}

TEST_F(Scalar, TheCallersRoundingModeIsIgnoredAndKept) {
  std::fesetround(FE_UPWARD);
  uint64_t sum = evaluate("add.f32 %r0, 0f3F800000, 0f33000000");
  int mode = std::fegetround();
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(sum, 0x3f800000U);
  EXPECT_EQ(mode, FE_UPWARD);
}

} // namespace
} // namespace gdn::emu::test
