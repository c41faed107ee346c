gdn_add_library(GdnCli
  CacheCommand.cpp
  DoctorCommand.cpp
  ExtendCheck.cpp
  Files.cpp
  FlopsCommand.cpp
  InputFiles.cpp
  Invocation.cpp
  KernelChecks.cpp
  ProgramText.cpp
  Report.cpp
  RowsFile.cpp
  RunCommand.cpp
  LINK GdnCompiler GdnFlopCounter GdnJit GdnReference GdnRuntime MLIRParser)
add_dependencies(GdnCli GdnGenerated)
target_compile_definitions(GdnCli PRIVATE GDN_VERSION="${PROJECT_VERSION}")
