tilemul_add_test(mma catalogue_test.cpp execute_test.cpp replay_test.cpp rewrite_test.cpp)
target_link_libraries(mma_test PRIVATE tilemul_emulator)
target_compile_definitions(mma_test PRIVATE
  TILEMUL_SHARED_DATA="${PROJECT_SOURCE_DIR}/../shared/data")
