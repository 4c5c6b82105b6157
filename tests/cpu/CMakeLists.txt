tilemul_add_test(cpu cpu_test.cpp products_test.cpp)
