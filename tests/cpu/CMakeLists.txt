tilemul_add_test(cpu products_test.cpp)
