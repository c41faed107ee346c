add_subdirectory(Cli)
add_subdirectory(Opt)
