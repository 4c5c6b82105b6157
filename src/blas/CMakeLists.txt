# The overlay calls the shared library, so a process that uses both has one thread pool.
add_library(tilemul_blas SHARED symbols.cpp)
add_library(tilemul::blas ALIAS tilemul_blas)
target_link_libraries(tilemul_blas PRIVATE tilemul)
target_include_directories(tilemul_blas PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(tilemul_blas PRIVATE -fno-plt)
set_target_properties(tilemul_blas PROPERTIES EXPORT_NAME blas INSTALL_RPATH $ORIGIN)
# A preloaded library picks the process's libstdc++. With a RUNPATH it would ignore the program's
# own search path, and conda's Python would get the system's older one.
target_link_options(tilemul_blas PRIVATE LINKER:--disable-new-dtags)
