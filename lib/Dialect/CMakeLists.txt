add_subdirectory(Gdn)
add_subdirectory(Tile)
