gdn_add_library(GdnTileGpuDialect MLIR
  IR/Layouts.cpp
  IR/TileGpuDialect.cpp
  LINK GdnTileDialect)

gdn_add_library(GdnTileGpuTransforms MLIR
  Transforms/InsertFences.cpp
  Transforms/InsertSync.cpp
  Transforms/PipelineLoads.cpp
  Transforms/PlaceWaits.cpp
  Transforms/PlanSharedMemory.cpp
  Transforms/Slicing.cpp
  Transforms/SplitRoles.cpp
  Transforms/UseBulkCopies.cpp
  LINK GdnTileGpuDialect GdnTileTransforms MLIRPass)
