add_subdirectory(Gdn)
add_subdirectory(Tile)
add_subdirectory(TileGpu)
