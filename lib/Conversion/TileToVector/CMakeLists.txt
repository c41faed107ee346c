gdn_add_library(GdnTileToVector MLIR
  ConvertTileToVector.cpp
  Elementwise.cpp
  Emitter.cpp
  Fusion.cpp
  KernelLowering.cpp
  LowerDecayedDot.cpp
  LowerDot.cpp
  LowerMemory.cpp
  LowerSlice.cpp
  LowerStream.cpp
  LowerSums.cpp
  LowerTranspose.cpp
  PlanScratch.cpp
  Prefetch.cpp
  Scratch.cpp
  WidenTiles.cpp
  LINK GdnTileDialect MLIRLLVMDialect MLIRPass MLIRTransformUtils MLIRVectorDialect)
