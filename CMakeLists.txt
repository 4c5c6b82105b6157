cmake_minimum_required(VERSION 3.22)
project(tilemul VERSION 0.2.0 LANGUAGES CXX
        DESCRIPTION "Matrix multiplication on CPUs and GPUs")

# A part that is AUTO is built if its libraries are installed or can be fetched.
set(default OFF)
if(PROJECT_IS_TOP_LEVEL)
  set(default AUTO)
endif()
set(TILEMUL_BUILD_CLI ${default} CACHE STRING "Build the tilemul program: ON, OFF or AUTO")
set(TILEMUL_BUILD_TESTS ${default} CACHE STRING "Build the C++ tests: ON, OFF or AUTO")
set(TILEMUL_BUILD_PYTHON OFF CACHE STRING "Build the Python package: ON, OFF or AUTO")
set(TILEMUL_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")
option(TILEMUL_QUICK_BUILD "Compile sooner and run slower" OFF)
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

include(cmake/dependencies.cmake)  # Before the warnings, which are for this project's code.

# Without contraction, only the multiply-adds that the source spells out are fused, and a result's
# bits do not depend on the compiler's mood.
add_compile_options(-Wall -Wextra -Wshadow -ffp-contract=off $<$<BOOL:${TILEMUL_WERROR}>:-Werror>)
if(TILEMUL_SANITIZE)
  add_compile_options(-fsanitize=${TILEMUL_SANITIZE} -fno-sanitize-recover=all -g1)
  add_link_options(-fsanitize=${TILEMUL_SANITIZE})
endif()

# Whoever links tilemul gets libtilemul_mma too, but loads it only if they call it.
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  set(link_if_used -Wl,--push-state,--as-needed)
  set(end_link_if_used -Wl,--pop-state)
endif()

add_subdirectory(src)
include(cmake/unity_build.cmake)
if(TILEMUL_SANITIZE)
  # A check on each index of the unrolled microkernels takes many minutes to compile.
  file(GLOB microkernels src/cpu/isa/*.cpp)
  set_property(SOURCE ${microkernels} TARGET_DIRECTORY tilemul_objects
               APPEND PROPERTY COMPILE_OPTIONS -O1 -fno-sanitize=undefined)
endif()
if(TILEMUL_QUICK_BUILD)
  include(cmake/quick_build.cmake)
endif()
set(tilemul_libraries tilemul tilemul_mma)
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  add_subdirectory(src/blas)
  list(APPEND tilemul_libraries tilemul_blas)
  foreach(library tilemul tilemul_mma)
    target_link_options(${library} PRIVATE LINKER:-Bsymbolic-functions
                        LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
  endforeach()
endif()
if(NOT SKBUILD)  # A wheel cannot hold the symbolic links that go with a version.
  set_target_properties(${tilemul_libraries} PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
endif()
set_target_properties(${tilemul_libraries} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

if(TILEMUL_BUILD_CLI)
  add_subdirectory(cli)
endif()
if(TILEMUL_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(TILEMUL_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(tools)
endif()
if(NOT SKBUILD)
  include(cmake/install.cmake)
endif()
