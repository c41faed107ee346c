gdn_add_library(GdnCompiler MLIR
  Compiler.cpp
  Nesting.cpp
  LINK GdnCpuBackEnd GdnCudaBackEnd GdnHostPlan GdnTileTransforms GdnToTile GdnTransforms MLIRTransforms)
