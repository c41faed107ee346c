# These link the shared library, and so see only what its users see.
gdn_add_unit_test(JitTests
  ArgumentsTest.cpp
  CacheTest.cpp
  CompileTest.cpp
  ConvBackwardTest.cpp
  DecodeTest.cpp
  CostTest.cpp
  DeltaRuleTest.cpp
  ExtendTest.cpp
  InPlaceTest.cpp
  OperatorsTest.cpp
  RunTest.cpp
  StressTest.cpp
  ViewsTest.cpp
  LINK gdn GdnTestSupport ${CMAKE_DL_LIBS})
target_compile_definitions(JitTests PRIVATE GDN_EXAMPLES="${PROJECT_SOURCE_DIR}/examples")

# A process has one driver, and in this one it is the mock.
gdn_add_unit_test(MockGpuTests MockGpuTest.cpp LINK gdn GdnRuntime GdnTestSupport)
target_compile_definitions(MockGpuTests PRIVATE
  GDN_MOCK_DRIVER="$<TARGET_SONAME_FILE:GdnMockDriver>")
add_dependencies(MockGpuTests GdnMockDriver)

# The header promises to need no more than C++17.
file(CONFIGURE OUTPUT Header.cpp CONTENT "#include <gdn/Jit.h>\n")
add_library(GdnJitHeaderCheck OBJECT ${CMAKE_CURRENT_BINARY_DIR}/Header.cpp)
set_target_properties(GdnJitHeaderCheck PROPERTIES CXX_STANDARD 17)
target_compile_options(GdnJitHeaderCheck PRIVATE -pedantic-errors)
