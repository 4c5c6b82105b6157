tilemul_add_test(gpu on_gpu.cpp gemv_test.cpp hopper_test.cpp bf16x3_test.cpp promises_test.cpp)
target_sources(gpu_test PRIVATE amd_compiler_test.cpp kinds_test.cpp portable_plan_test.cpp
               portable_test.cpp)
target_sources(gpu_test PRIVATE long_sums_test.cpp other_compilers_test.cpp overflow_test.cpp
               streams_test.cpp cuda_driver_test.cpp methods_test.cpp)
set_source_files_properties(other_compilers_test.cpp PROPERTIES COMPILE_DEFINITIONS
  TILEMUL_METAL_CHECK="${CMAKE_CURRENT_SOURCE_DIR}/metal_check/check.py")
tilemul_add_test(gpu_planning compile_ahead_test.cpp compile_test.cpp files_test.cpp plan_test.cpp)
target_sources(gpu_planning_test PRIVATE costs_test.cpp profile_file_test.cpp profile_test.cpp
               head_start_test.cpp shared_cache_test.cpp)
target_link_libraries(gpu_planning_test PRIVATE tilemul_timings)
set_source_files_properties(costs_test.cpp PROPERTIES COMPILE_DEFINITIONS
  TILEMUL_TIMINGS="${CMAKE_CURRENT_SOURCE_DIR}/timings")
