# It links the shared library, and so sees only what its users see.
gdn_add_unit_test(FlopCounterTests FlopCounterTest.cpp LINK gdn)

gdn_add_unit_test(AnalysisTests AnalysisTest.cpp LINK GdnFlops MLIRParser)
add_dependencies(AnalysisTests GdnGenerated)
