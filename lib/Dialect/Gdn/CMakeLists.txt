gdn_add_library(GdnDialect MLIR
  IR/DeltaRuleOps.cpp
  IR/DenseOps.cpp
  IR/Fields.cpp
  IR/GdnDialect.cpp
  IR/GdnOps.cpp
  IR/Verification.cpp
  LINK GdnSignature GdnTileDialect MLIRTensorDialect)

gdn_add_library(GdnTransforms MLIR
  Transforms/SelectSchedule.cpp
  LINK GdnDialect GdnTarget MLIRPass)
