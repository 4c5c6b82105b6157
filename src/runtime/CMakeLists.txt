target_sources(tilemul_objects PRIVATE affinity.cpp files.cpp loaded_libraries.cpp processor.cpp
               shared_library.cpp thread_pool.cpp topology.cpp)
