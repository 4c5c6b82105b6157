target_sources(tilemul_objects PRIVATE elements.cpp names.cpp problem.cpp)
