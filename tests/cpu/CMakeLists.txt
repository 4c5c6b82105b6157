tilemul_add_test(cpu cpu_test.cpp formats_test.cpp gate_and_blocks_test.cpp int8_test.cpp
                 layers_test.cpp plan_test.cpp products_test.cpp series_test.cpp)
target_sources(cpu_test PRIVATE extreme_sums_test.cpp integer_sums_test.cpp long_sums_test.cpp)
target_sources(cpu_test PRIVATE amx_test.cpp complex_test.cpp structured_test.cpp)
