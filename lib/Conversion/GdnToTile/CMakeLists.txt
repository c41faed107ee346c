gdn_add_library(GdnToTile MLIR
  CausalConv1d.cpp
  ChunkGatedDeltaRule.cpp
  DeltaRuleStages.cpp
  GdnToTile.cpp
  Host.cpp
  Sequences.cpp
  Tile.cpp
  LINK GdnDialect MLIRPass MLIRTransformUtils)
