gdn_add_library(GdnCpuRuntime
  CpuModule.cpp
  ThreadPool.cpp
  LINK GdnTarget LLVMOrcJIT Threads::Threads)
