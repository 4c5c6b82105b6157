target_sources(tilemul_objects PRIVATE broadcast.cpp buffer.cpp c_interface.cpp check.cpp devices.cpp matmul.cpp staging.cpp trace.cpp tune.cpp)
