tilemul_add_test(core elements_test.cpp problem_test.cpp)
