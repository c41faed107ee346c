gdn_add_library(GdnSignature Description.cpp Signature.cpp LINK GdnRuntime)
add_dependencies(GdnSignature GdnGenerated)
