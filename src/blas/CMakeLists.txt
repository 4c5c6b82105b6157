# The overlay holds its own hidden copy of the library. It can then call private code directly, and
# is one file that no other release of tilemul in the process can disturb.
add_library(tilemul_blas SHARED errors.cpp host.cpp host_threads.cpp multiply.cpp symbols.cpp)
add_library(tilemul::blas ALIAS tilemul_blas)
target_link_libraries(tilemul_blas PRIVATE tilemul_internal)
target_link_options(tilemul_blas PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(tilemul_blas PROPERTIES EXPORT_NAME blas)

# Often only LAPACK calls it, and `--as-needed` would drop it. As an option, it also comes before
# every BLAS, in whatever order the libraries are named.
target_link_options(tilemul_blas INTERFACE
  "LINKER:--push-state,--no-as-needed,$<TARGET_LINKER_FILE:$<TARGET_NAME:tilemul_blas>>,--pop-state")
