gdn_add_library(GdnTileGpuToEmitC MLIR
  CudaWriter.cpp
  HopperEmitter.cpp
  KernelEmitter.cpp
  Spelling.cpp
  TileGpuToEmitC.cpp
  LINK GdnTileGpuDialect MLIREmitCDialect MLIRPass)
