gdn_add_library(GdnTarget Target.cpp LINK LLVMSupport LLVMTargetParser)
add_subdirectory(Cpu)
