// Stand-ins for what the compiler makes.

#ifndef GDN_TEST_UNIT_RUNTIME_SAMPLES_H
#define GDN_TEST_UNIT_RUNTIME_SAMPLES_H

#include "gdn/Runtime/Cache/Entry.h"

namespace gdn::test {

inline CacheKey getKey(int number) {
  return KeyBuilder().add("number", number).finish();
}

/// Every member is set. The code holds the number.
inline CompiledProgram getProgram(int number) {
  using namespace plan;
  LaunchPlan plan{.name = "sample",
                  .inputs = {{{"x", DType::I32, {kDynamicSize}, false, true},
                              {kDynamicStride},
                              4},
                             {{.name = "scale", .isScalar = true}}},
                  .results = {{{"y", DType::BF16, {kDynamicSize}}, {2}}},
                  .steps = {{Opcode::Constant, -3},
                            {Opcode::Size, 0, 0},
                            {Opcode::Max, 0, 1}},
                  .requirements = {{Relation::AtMost, 0, 1, 2, "message"}},
                  .contents = {{Rule::Spans, 0, 0, 1, 2, 1, 2}},
                  .temporaries = {{1, 2}},
                  .workspaceBytes = 2,
                  .launches = {{0, 1, {{Base::Temporary, 0, 1}}}}};
  return {"sm_80",
          plan,
          {{{"kernel", 128, 4096}},
           std::string("\0\xff", 2) + std::to_string(number),
           "ptx"},
          "tile IR"};
}

} // namespace gdn::test

#endif // GDN_TEST_UNIT_RUNTIME_SAMPLES_H
