tilemul_add_test(peak peak_test.cpp ../gpu/on_gpu.cpp)
target_link_libraries(peak_test PRIVATE tilemul_emulator)
target_compile_definitions(peak_test PRIVATE
  TILEMUL_RECORDING="${CMAKE_CURRENT_SOURCE_DIR}/h100_recording.txt")
