gdn_add_unit_test(AnalysisTests FlopsTest.cpp LINK GdnFlops MLIRParser)
add_dependencies(AnalysisTests GdnGenerated)
