add_executable(gdn-opt Main.cpp)
target_link_libraries(gdn-opt PRIVATE gdn)
