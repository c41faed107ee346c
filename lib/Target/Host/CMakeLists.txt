gdn_add_library(GdnHostPlan MLIR
  Expressions.cpp
  PlanBuilder.cpp
  PrintLaunchPlan.cpp
  View.cpp
  LINK GdnRuntime GdnTileDialect MLIRPass)
