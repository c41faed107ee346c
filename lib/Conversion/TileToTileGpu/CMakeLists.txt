gdn_add_library(GdnTileToTileGpu MLIR
  LayoutInference.cpp
  TileToTileGpu.cpp
  LINK GdnTileGpuDialect GdnTileTransforms MLIRPass)
