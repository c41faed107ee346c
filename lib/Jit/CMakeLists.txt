gdn_add_library(GdnJit MLIR
  Dump.cpp
  Engine.cpp
  FunctionWriter.cpp
  Jit.cpp
  Operators.cpp
  Options.cpp
  Pipeline.cpp
  Program.cpp
  Source.cpp
  Toolchain.cpp
  LINK GdnCompiler GdnHostPlan GdnRuntime MLIRParser)
