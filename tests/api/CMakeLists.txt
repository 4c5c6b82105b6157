tilemul_add_test(api check_test.cpp)
