gdn_add_library(GdnJit MLIR
  CostModel.cpp
  Dump.cpp
  Engine.cpp
  Jit.cpp
  Operators.cpp
  Options.cpp
  Pipeline.cpp
  Program.cpp
  Source.cpp
  Toolchain.cpp
  LINK GdnCompiler GdnFlops GdnHostPlan GdnRuntime GdnSignature MLIRParser)
