gdn_add_library(GdnDialect MLIR
  IR/GdnDialect.cpp
  IR/GdnOps.cpp
  LINK GdnTileDialect MLIRTensorDialect)

gdn_add_library(GdnTransforms MLIR
  Transforms/SelectSchedule.cpp
  LINK GdnDialect GdnTarget MLIRPass)
