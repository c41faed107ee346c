// The arithmetic of launch plans.

#include "gdn/Runtime/LaunchPlan.h"

#include <gtest/gtest.h>

using namespace gdn;
using enum plan::Opcode;

TEST(PlanArithmetic, RoundsAsArithDoes) {
  EXPECT_EQ(plan::apply(DivS, -7, 2), -3);
  EXPECT_EQ(plan::apply(CeilDivS, 7, 2), 4);
  EXPECT_EQ(plan::apply(CeilDivS, -7, 2), -3);
  EXPECT_EQ(plan::apply(CeilDivS, -7, -2), 4);
  EXPECT_EQ(plan::apply(CeilDivS, 0, 64), 0);
  EXPECT_EQ(plan::apply(CeilDivS, INT64_MAX, 2), int64_t(1) << 62);
  EXPECT_EQ(plan::apply(RemS, -7, 2), -1);
  EXPECT_EQ(plan::apply(DivU, -2, 2), INT64_MAX);
  EXPECT_EQ(plan::apply(CeilDivU, -3, 2), INT64_MAX);
  EXPECT_EQ(plan::apply(Min, -1, 1), -1);
  EXPECT_EQ(plan::apply(Max, -1, 1), 1);
}

TEST(PlanArithmetic, RefusesOverflow) {
  EXPECT_EQ(plan::apply(Add, INT64_MAX - 1, 1), INT64_MAX);
  EXPECT_FALSE(plan::apply(Add, INT64_MAX, 1));
  EXPECT_FALSE(plan::apply(Sub, INT64_MIN, 1));
  EXPECT_FALSE(plan::apply(Mul, int64_t(1) << 32, int64_t(1) << 31));
  for (plan::Opcode opcode : {DivS, CeilDivS, RemS})
    EXPECT_FALSE(plan::apply(opcode, INT64_MIN, -1));
}

TEST(PlanArithmetic, RefusesDivisionByZero) {
  for (plan::Opcode opcode : {DivS, DivU, CeilDivS, CeilDivU, RemS})
    EXPECT_FALSE(plan::apply(opcode, 1, 0));
}
