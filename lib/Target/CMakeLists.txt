add_subdirectory(Cpu)
add_subdirectory(Cuda)
add_subdirectory(Host)
