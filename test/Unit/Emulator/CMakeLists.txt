gdn_add_unit_test(EmulatorTests
  BulkCopyTest.cpp
  Harness.cpp
  LaunchTest.cpp
  LoadTest.cpp
  MbarrierTest.cpp
  MemoryTest.cpp
  ScalarTest.cpp
  SynchronizationTest.cpp
  WarpgroupTest.cpp
  LINK GdnEmulator Threads::Threads)

# Loaded by test/python/emulator. Triton brings its own LLVM, so ours is hidden.
add_library(GdnEmulatorBridge MODULE PythonBridge.cpp)
target_link_libraries(GdnEmulatorBridge PRIVATE GdnEmulator)
target_link_options(GdnEmulatorBridge PRIVATE LINKER:--exclude-libs,ALL)
