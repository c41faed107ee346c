gdn_add_unit_test(CpuRuntimeTests TargetTest.cpp ThreadPoolTest.cpp LINK GdnCpuRuntime)
gdn_add_unit_test(CpuBackEndTests
  ControlFlowTest.cpp
  ElementwiseTest.cpp
  Kernels.cpp
  LoaderTest.cpp
  MemoryTest.cpp
  TileOpsTest.cpp
  LINK GdnCpuBackEnd GdnCpuRuntime MLIRParser)
add_dependencies(CpuBackEndTests GdnGenerated)
