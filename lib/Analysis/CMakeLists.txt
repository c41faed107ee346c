gdn_add_library(GdnAnalysis MLIR
  Determinism/Constraints.cpp
  Determinism/Determinism.cpp
  Determinism/IndexModel.cpp
  Determinism/Initialization.cpp
  Determinism/KnownOps.cpp
  Determinism/Launch.cpp
  Determinism/Overlap.cpp
  Determinism/Races.cpp
  Determinism/SumBounds.cpp
  LINK GdnTileDialect MLIRPresburger)
