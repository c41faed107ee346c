gdn_add_library(GdnEmulator
  Decode/DecodeModule.cpp
  Decode/Decoder.cpp
  Decode/KernelBuilder.cpp
  Decode/SpecialRegisters.cpp
  Device.cpp
  Faults.cpp
  Instructions/AsyncCopy.cpp
  Instructions/Atomic.cpp
  Instructions/Bits.cpp
  Instructions/BulkCopy.cpp
  Instructions/Compare.cpp
  Instructions/Control.cpp
  Instructions/Convert.cpp
  Instructions/Float.cpp
  Instructions/Integer.cpp
  Instructions/Matrix.cpp
  Instructions/Mbarrier.cpp
  Instructions/Move.cpp
  Instructions/Numerics.cpp
  Instructions/Opcodes.cpp
  Instructions/WarpWide.cpp
  Instructions/Warpgroup.cpp
  Machine/AddressSpace.cpp
  Machine/Block.cpp
  Machine/Clock.cpp
  Machine/Mbarriers.cpp
  Machine/MemoryPort.cpp
  Machine/ProductRegisters.cpp
  Machine/Schedule.cpp
  Machine/SharedMemory.cpp
  Machine/TensorMap.cpp
  Machine/Warp.cpp
  Machine/Warpgroups.cpp
  Module.cpp
  Ptx/Lexer.cpp
  Ptx/Parser.cpp
  Ptx/Type.cpp
  LINK LLVMSupport)
target_include_directories(GdnEmulator PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
# PTX integers wrap, and loops over lanes vectorise only if math sets no errno.
target_compile_options(GdnEmulator PRIVATE -fwrapv -fno-math-errno)
