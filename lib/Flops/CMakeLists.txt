gdn_add_library(GdnFlopCounter MLIR
  AnalyzedModel.cpp
  FlopCounter.cpp
  FlopReport.cpp
  Gpus.cpp
  LINK GdnCompiler GdnFlops GdnImport GdnRuntime MLIRParser)
