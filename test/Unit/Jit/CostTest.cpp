// The FLOPs and bytes that a program reports.

#include "Harness.h"

using namespace gdn;
using namespace gdn::test;
using testing::HasSubstr;

static const CausalConv1d kConv{.channels = 16, .dtype = DType::F32};

TEST(Cost, IsTheSameAfterACacheHitAndNeedsNoData) {
  TemporaryFolder folder;
  Tensor x({3, 100, 16}), weight({16, 4});
  x.data = weight.data = nullptr;
  for (Origin origin : {Origin::Compiled, Origin::DiskCache}) {
    Program program =
        Jit({.cacheFolder = folder.path}).compile(kConv, {.device = "cpu"});
    ASSERT_EQ(program.getCompileInfo().origin, origin);
    RunCost cost = program.getCost({x, weight});
    EXPECT_EQ(cost.modelFlops.value, 2 * 4 * 16 * 300);
    EXPECT_EQ(cost.leastBytes.value, 2 * x.getBytes() + weight.getBytes());
  }
}

TEST(Cost, FollowsTheBoundariesThatTheHostCanRead) {
  Program program = getSharedJit().compile(R"(
    !q = tensor<1x?x1x16xf32>
    func.func @f(%q: !q, %cu: tensor<?xi32> {tile.name = "cu"}) -> !q {
      %o = gdn.attention #gdn.determinism<det> #gdn.mask<causal> %q, %q, %q
          cu_seqlens(%cu : tensor<?xi32>) : !q, !q, !q -> !q
      return %o : !q
    })",
                                           {.device = "cpu"});
  Tensor q({1, 10, 1, 16}), cu = Tensor::boundaries({0, 4, 9});
  EXPECT_EQ(program.getCost({q, cu}).modelFlops.value, 4 * 16 * (10 + 15));
  EXPECT_EQ(program.getCost({q, cu}).tensorCoreFlops.value, 0);
  EXPECT_REFUSED(program.getCost({q, Tensor::boundaries({0, 11})}),
                 InvalidArgument, "input 'cu' ends at 11");

  cu.device = {kDLCUDA, 0};
  Quantity flops = program.getCost({q, cu}).modelFlops;
  EXPECT_EQ(flops.value, std::nullopt);
  EXPECT_THAT(flops.whyUnknown, HasSubstr("'cu'"));
}

TEST(Cost, PaddingThatTheHostCannotSeeIsNotCountedAsWork) {
  Program program = getSharedJit().compile(R"(
    !x = tensor<1x?x16xf32>
    !w = tensor<16x4xf32>
    func.func @f(%x: !x, %w: !w, %cu: tensor<?xi32> {tile.name = "cu"}) -> !x {
      %y = gdn.causal_conv1d #gdn.determinism<det> %x, %w
          cu_seqlens(%cu : tensor<?xi32>) : !x, !w -> !x
      return %y : !x
    })",
                                           {.device = "cpu"});
  Tensor x({1, 10, 16}), weight({16, 4}), cu = Tensor::boundaries({0, 4, 9});
  EXPECT_EQ(program.getCost({x, weight, cu}).modelFlops.value, 2 * 4 * 16 * 9);
  cu.device = {kDLCUDA, 0};
  Quantity flops = program.getCost({x, weight, cu}).modelFlops;
  EXPECT_EQ(flops.value, std::nullopt);
  EXPECT_THAT(flops.whyUnknown, HasSubstr("'cu' are not given"));
}

TEST(Cost, TooLargeACountIsUnknownAndNotWrapped) {
  CausalConv1d op = kConv;
  op.width = 8;
  Tensor x = Tensor({1}).view({1, int64_t(1) << 56, 16}, {});
  Quantity flops = getSharedJit()
                       .compile(op, {.device = "cpu"})
                       .getCost({x, Tensor({16, 8})})
                       .modelFlops;
  EXPECT_EQ(flops.value, std::nullopt);
  EXPECT_THAT(flops.whyUnknown, HasSubstr("18446744073709551616"));
}
