# Any test may link tilemul_emulator and include "emulator/emulator.hpp".
add_library(tilemul_emulator STATIC
  block.cpp emulator.cpp fibers.cpp instructions.cpp memory.cpp module.cpp ptx.cpp)
target_link_libraries(tilemul_emulator PUBLIC tilemul_internal)
target_include_directories(tilemul_emulator PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(tilemul_emulator PRIVATE -O1)
set_source_files_properties(module.cpp PROPERTIES COMPILE_DEFINITIONS
  "TILEMUL_EMULATOR_COMPILER=\"${CMAKE_CXX_COMPILER}\";\
TILEMUL_EMULATOR_SOURCE_DIR=\"${CMAKE_CURRENT_SOURCE_DIR}\";\
TILEMUL_EMULATOR_CACHE_DIR=\"${CMAKE_CURRENT_BINARY_DIR}/cache\"")

tilemul_add_test(emulator faults_test.cpp gemv_test.cpp tile_test.cpp)
target_link_libraries(emulator_test PRIVATE tilemul_emulator)
