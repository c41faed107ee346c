gdn_add_library(GdnTileGpuToEmitC MLIR
  KernelEmitter.cpp
  Spelling.cpp
  TileGpuToEmitC.cpp
  LINK GdnTileGpuDialect MLIREmitCDialect MLIRPass)
