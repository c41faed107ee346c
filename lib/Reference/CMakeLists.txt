gdn_add_library(GdnReference MLIR
  ArgumentShapes.cpp
  Conv.cpp
  DeltaRule.cpp
  Dense.cpp
  Environment.cpp
  Operators.cpp
  RandomInputs.cpp
  Reference.cpp
  View.cpp
  LINK GdnDialect GdnTensors)
