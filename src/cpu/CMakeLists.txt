target_sources(tilemul_objects PRIVATE cpu.cpp)
