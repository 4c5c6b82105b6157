find_package(Iconv REQUIRED)

add_library(tilemul_program_needs INTERFACE)
target_include_directories(tilemul_program_needs INTERFACE .)
target_link_libraries(tilemul_program_needs INTERFACE tilemul_tools CLI11::CLI11 fmt::fmt
                                                      nlohmann_json::nlohmann_json Iconv::Iconv)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)

# Only the code that runs between the benchmark's timers, or once for each element or row of a file,
# repays the time that optimising takes.
set(hot_sources bench/stopwatch.cpp formats/npy.cpp peers/cblas.cpp peers/ggml.cpp
    peers/ggml_formats.cpp peers/onednn.cpp peers/own.cpp peers/xsmm.cpp)
set(row_sources cases/case.cpp cases/selection.cpp cases/shapes_file.cpp cases/typed_shapes.cpp
    formats/csv.cpp formats/json_file.cpp formats/text_file.cpp strings.cpp)
list(REMOVE_ITEM sources ${hot_sources} ${row_sources} main.cpp)
add_library(tilemul_program_hot OBJECT ${hot_sources} ${row_sources})
set_target_properties(tilemul_program_hot PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
set_source_files_properties(${row_sources} PROPERTIES UNITY_GROUP rows)
target_link_libraries(tilemul_program_hot PRIVATE tilemul_program_needs)

# All but `main`, so that the fuzzers can link the parsers.
add_library(tilemul_program_parts STATIC ${sources})
target_compile_options(tilemul_program_parts PRIVATE -O0)
target_link_libraries(tilemul_program_parts PRIVATE tilemul_program_hot PUBLIC tilemul_program_needs)
set_target_properties(tilemul_program_parts PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)

add_executable(tilemul_program main.cpp)
# The linker keeps its first copy of an inline function, so the optimised objects come first.
target_link_libraries(tilemul_program PRIVATE tilemul_program_hot tilemul_program_parts)
set_target_properties(tilemul_program PROPERTIES OUTPUT_NAME tilemul
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# The other files spend their time in the same headers, so they are compiled in groups, which
# halves it. Within a group, file-local names must differ. A later call overrides an earlier one.
function(compile_together group pattern)
  list(FILTER sources INCLUDE REGEX "^(${pattern})")
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${group})
endfunction()
compile_together(input "cases/|formats/|host_memory|interrupts|progress|subprocess")
compile_together(race "bench/|peers/|plot/|report/|commands/(bench|mul|plot)")
compile_together(json "output|report/results_file|commands/(check|compare|info|mma|peak|report)")

# Never built. It gives clang-tidy and editors a compile command for each file on its own.
add_library(tilemul_program_files OBJECT EXCLUDE_FROM_ALL ${sources} ${row_sources})
target_link_libraries(tilemul_program_files PRIVATE tilemul_program_needs)
