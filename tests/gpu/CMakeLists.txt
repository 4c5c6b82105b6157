tilemul_add_test(gpu on_gpu.cpp gemv_test.cpp hopper_test.cpp)
