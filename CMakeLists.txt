cmake_minimum_required(VERSION 3.22)
project(tilemul VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "Matrix multiplication on CPUs and GPUs")

option(TILEMUL_BUILD_CLI "Build the tilemul program" ${PROJECT_IS_TOP_LEVEL})
option(TILEMUL_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(TILEMUL_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

# Without contraction, only the multiply-adds that the source spells out are fused, and a result's
# bits do not depend on the compiler's mood.
add_compile_options(-Wall -Wextra -Wshadow -ffp-contract=off $<$<BOOL:${TILEMUL_WERROR}>:-Werror>)

add_subdirectory(src)
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  add_subdirectory(src/blas)
endif()
if(TILEMUL_BUILD_CLI AND EXISTS ${PROJECT_SOURCE_DIR}/cli/CMakeLists.txt)
  add_subdirectory(cli)
endif()
if(TILEMUL_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
