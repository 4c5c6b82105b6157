tilemul_add_test(mma catalogue_test.cpp execute_test.cpp)
target_compile_definitions(mma_test PRIVATE
  TILEMUL_SHARED_DATA="${PROJECT_SOURCE_DIR}/../shared/data")
