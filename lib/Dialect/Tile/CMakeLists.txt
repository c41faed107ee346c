gdn_add_library(GdnTileDialect MLIR
  IR/Divisibility.cpp
  IR/Roles.cpp
  IR/TileDialect.cpp
  IR/TileOps.cpp
  LINK MLIRArithDialect MLIRFuncDialect MLIRMathDialect MLIRMemRefDialect MLIRSCFDialect)

gdn_add_library(GdnTileTransforms MLIR
  Transforms/ExpandSpans.cpp
  Transforms/FuseMultiplyAdds.cpp
  Transforms/InferAlignment.cpp
  Transforms/Mirror.cpp
  Transforms/SelectRoles.cpp
  Transforms/Simplify.cpp
  Transforms/VerifyDeterminism.cpp
  Transforms/VerifyKernels.cpp
  LINK GdnAnalysis GdnTileDialect MLIRPass MLIRTransformUtils)
