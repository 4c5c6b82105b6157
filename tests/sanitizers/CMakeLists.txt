# A sample of `make test-asan` and `make test-tsan`, for a fifth of their time. Only some layers are
# compiled again. The rest, the microkernels among them, come from the ordinary library.
function(add_sanitized name sanitizers)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  add_executable(${name} EXCLUDE_FROM_ALL ${sources})
  target_link_libraries(${name} PRIVATE tilemul_internal GTest::gtest_main)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_options(${name} PRIVATE -O0 -g1 -fsanitize=${sanitizers} -fno-sanitize-recover=all)
  target_link_options(${name} PRIVATE -fsanitize=${sanitizers})
  set_target_properties(${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endfunction()

add_sanitized(asan_sample address,undefined
  src/core/*.cpp src/cpu/*.cpp src/cpu/plan/*.cpp src/cpu/run/*.cpp
  tests/core/problem_test.cpp tests/cpu/products_test.cpp)
add_sanitized(tsan_sample thread
  src/cpu/*.cpp src/cpu/profiles/*.cpp src/cpu/run/*.cpp src/runtime/*.cpp
  tests/cpu/cpu_test.cpp tests/cpu/plan_test.cpp tests/runtime/threads_test.cpp)
