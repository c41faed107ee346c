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

gdn_add_library(GdnFlops MLIR
  Flops/AllowedPairs.cpp
  Flops/Attributes.cpp
  Flops/Counter.cpp
  Flops/Evaluator.cpp
  Flops/Flops.cpp
  Flops/Formula.cpp
  Flops/GdnModels.cpp
  Flops/Glue.cpp
  Flops/PrintFlops.cpp
  Flops/PrintFormula.cpp
  Flops/Rows.cpp
  Flops/TileModels.cpp
  Flops/Walker.cpp
  LINK GdnDialect MLIRPass)
