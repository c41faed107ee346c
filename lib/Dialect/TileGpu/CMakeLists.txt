gdn_add_library(GdnTileGpuDialect MLIR
  IR/Layouts.cpp
  IR/TileGpuDialect.cpp
  LINK GdnTileDialect)

gdn_add_library(GdnTileGpuTransforms MLIR
  Transforms/InsertSync.cpp
  Transforms/PipelineLoads.cpp
  Transforms/PlanSharedMemory.cpp
  LINK GdnTileGpuDialect MLIRPass)
