file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(tilemul_program ${sources})
target_include_directories(tilemul_program PRIVATE .)
target_link_libraries(tilemul_program PRIVATE tilemul_internal CLI11::CLI11 fmt::fmt
                                              nlohmann_json::nlohmann_json)
set_target_properties(tilemul_program PROPERTIES OUTPUT_NAME tilemul
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# Only the code that runs between the benchmark's timers, or once per element, repays the time that
# optimising takes.
list(FILTER sources EXCLUDE REGEX "/(peers/(cblas|onednn|own)|bench/stopwatch|formats/npy)\\.cpp$")
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -O0)
