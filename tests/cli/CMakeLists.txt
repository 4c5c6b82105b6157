if(TARGET tilemul_program_parts)
  tilemul_add_test(limits limits_test.cpp)
  target_link_libraries(limits_test PRIVATE tilemul_program_parts)
endif()
