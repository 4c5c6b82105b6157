target_sources(tilemul_objects PRIVATE elements.cpp names.cpp overlap.cpp problem.cpp quantize.cpp views.cpp)
