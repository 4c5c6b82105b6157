add_library(tilemul_emulator_hooks OBJECT hooks.cpp)
target_compile_options(tilemul_emulator_hooks PRIVATE -O2 -fno-builtin -fno-sanitize=all)

# Any test may link tilemul_emulator and include "emulator/emulator.hpp".
add_library(tilemul_emulator STATIC
  block.cpp emulator.cpp fibers.cpp instructions.cpp memory.cpp module.cpp ptx.cpp)
target_link_libraries(tilemul_emulator PUBLIC tilemul_tools)
add_dependencies(tilemul_emulator tilemul_emulator_hooks)
target_compile_definitions(tilemul_emulator PRIVATE
  TILEMUL_EMULATOR_HOOKS="$<TARGET_OBJECTS:tilemul_emulator_hooks>")
target_include_directories(tilemul_emulator PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(tilemul_emulator PRIVATE -O1)
set_target_properties(tilemul_emulator PROPERTIES UNITY_BUILD ON)
# These see every access of every lane.
set_source_files_properties(block.cpp memory.cpp PROPERTIES COMPILE_OPTIONS -O2)
set_source_files_properties(module.cpp PROPERTIES COMPILE_DEFINITIONS
  "TILEMUL_EMULATOR_COMPILER=\"${CMAKE_CXX_COMPILER}\";\
TILEMUL_EMULATOR_SOURCE_DIR=\"${CMAKE_CURRENT_SOURCE_DIR}\";\
TILEMUL_EMULATOR_CACHE_DIR=\"${CMAKE_CURRENT_BINARY_DIR}/cache\"")

tilemul_add_test(emulator faults_test.cpp gemv_test.cpp self_check_test.cpp tile_test.cpp)
target_sources(emulator_test PRIVATE long_sums_test.cpp offsets_test.cpp tile_kinds_test.cpp)
target_sources(emulator_test PRIVATE foreign_kernel_test.cpp unpack_test.cpp)
target_sources(emulator_test PRIVATE instructions_test.cpp methods_test.cpp)
target_link_libraries(emulator_test PRIVATE tilemul_emulator)

# One launch is emulated at a time, so several processes share the tests.
set_tests_properties(emulator PROPERTIES ENVIRONMENT "GTEST_TOTAL_SHARDS=4;GTEST_SHARD_INDEX=0")
foreach(shard 1 2 3)
  add_test(NAME emulator_${shard} COMMAND emulator_test)
  set_tests_properties(emulator_${shard} PROPERTIES
                       ENVIRONMENT "GTEST_TOTAL_SHARDS=4;GTEST_SHARD_INDEX=${shard}")
endforeach()

# The stand-in for Objective-C reads its arguments where x86-64 puts them.
if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  return()
endif()

set(stand_in_dir ${CMAKE_CURRENT_BINARY_DIR}/stand_in)
function(add_stand_in name suffix)
  add_library(${name} SHARED ${ARGN})
  target_link_libraries(${name} PRIVATE tilemul_emulator)
  target_compile_options(${name} PRIVATE -O0)
  target_link_options(${name} PRIVATE LINKER:--exclude-libs,ALL)
  set_target_properties(${name} PROPERTIES SUFFIX ${suffix} LIBRARY_OUTPUT_DIRECTORY ${stand_in_dir}
                        UNITY_BUILD ON)
  add_dependencies(emulator_test ${name})
endfunction()
add_stand_in(amdhip64 .so.7 stand_in/hip.cpp stand_in/rocblas.cpp)
add_stand_in(objc .A.dylib stand_in/metal.cpp stand_in/mps.cpp stand_in/objects.cpp)
file(MAKE_DIRECTORY ${stand_in_dir})
file(CREATE_LINK libamdhip64.so.7 ${stand_in_dir}/libhiprtc.so.7 SYMBOLIC)
file(CREATE_LINK libamdhip64.so.7 ${stand_in_dir}/librocblas.so.4 SYMBOLIC)

target_sources(emulator_test PRIVATE drivers_test.cpp)
set_source_files_properties(drivers_test.cpp PROPERTIES COMPILE_DEFINITIONS
  "TILEMUL_STAND_IN_DIR=\"${stand_in_dir}\"")
