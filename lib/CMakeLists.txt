add_subdirectory(Emulator)
