if(NOT TARGET tilemul_program_parts)
  return()
endif()

add_library(tilemul_fuzz_parsers OBJECT parsers.cpp)
target_include_directories(tilemul_fuzz_parsers PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(tilemul_fuzz_parsers PRIVATE -O0)
target_link_libraries(tilemul_fuzz_parsers PUBLIC tilemul_program_parts)

tilemul_add_test(corpus corpus_test.cpp)
target_link_libraries(corpus_test PRIVATE tilemul_fuzz_parsers)
target_compile_definitions(corpus_test PRIVATE TILEMUL_CORPUS="${CMAKE_CURRENT_SOURCE_DIR}/corpus")

# With Clang and TILEMUL_SANITIZE=fuzzer-no-link,..., `fuzzers` builds fuzz_NAME for each corpus.
if(TILEMUL_SANITIZE MATCHES fuzzer)
  # No parser reaches the microkernels, which take Clang many minutes to instrument.
  file(GLOB microkernels ${PROJECT_SOURCE_DIR}/src/cpu/isa/*.cpp)
  set_property(SOURCE ${microkernels} TARGET_DIRECTORY tilemul_objects
               APPEND PROPERTY COMPILE_OPTIONS -O0 -fno-sanitize=all)
  add_custom_target(fuzzers)
  file(GLOB parsers RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/corpus corpus/*)
  foreach(parser IN LISTS parsers)
    add_executable(fuzz_${parser} fuzzer.cpp)
    target_compile_definitions(fuzz_${parser} PRIVATE TILEMUL_PARSER="${parser}")
    target_link_libraries(fuzz_${parser} PRIVATE tilemul_fuzz_parsers)
    target_link_options(fuzz_${parser} PRIVATE -fsanitize=fuzzer)
    add_dependencies(fuzzers fuzz_${parser})
  endforeach()
else()
  # Never built. It gives clang-tidy and editors a compile command.
  add_library(tilemul_fuzzer_file OBJECT EXCLUDE_FROM_ALL fuzzer.cpp)
  target_compile_definitions(tilemul_fuzzer_file PRIVATE TILEMUL_PARSER="npy")
  target_link_libraries(tilemul_fuzzer_file PRIVATE tilemul_fuzz_parsers)
endif()
