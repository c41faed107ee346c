gdn_add_library(GdnOpt MLIR
  Opt.cpp
  LINK GdnCompiler GdnFlops MLIROptLib)
