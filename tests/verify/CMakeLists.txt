tilemul_add_test(verify trial_test.cpp)
