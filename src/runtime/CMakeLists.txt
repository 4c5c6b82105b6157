target_sources(tilemul_objects PRIVATE files.cpp shared_library.cpp)
