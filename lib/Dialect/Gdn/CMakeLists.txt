gdn_add_library(GdnDialect MLIR
  IR/DeltaRuleOps.cpp
  IR/DenseOps.cpp
  IR/Fields.cpp
  IR/GdnDialect.cpp
  IR/GdnOps.cpp
  IR/SlotLayout.cpp
  IR/Verification.cpp
  LINK GdnSignature GdnTileDialect MLIRTensorDialect)
set_source_files_properties(IR/SlotLayout.cpp
  PROPERTIES COMPILE_DEFINITIONS GDN_VERSION="${PROJECT_VERSION}")

gdn_add_library(GdnTransforms MLIR
  Transforms/SelectSchedule.cpp
  LINK GdnDialect GdnTarget MLIRPass)
