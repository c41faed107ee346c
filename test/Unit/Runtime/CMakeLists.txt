gdn_add_unit_test(RuntimeTests
  CacheFolderTest.cpp
  CudaModuleTest.cpp
  DriverAbiTest.cpp
  EntryTest.cpp
  LaunchPlanTest.cpp
  OperandTest.cpp
  ProgramCacheTest.cpp
  SelectTargetTest.cpp
  LINK GdnRuntime GdnTestSupport)

find_path(CUDA_HEADER_DIR cuda.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
if(CUDA_HEADER_DIR)
  target_include_directories(RuntimeTests SYSTEM PRIVATE ${CUDA_HEADER_DIR})
endif()
