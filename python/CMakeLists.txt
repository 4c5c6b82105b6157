# The package is put together in the build folder as it is in a wheel:
#   tilemul/{*.py, torch/*.py, _core.*.so, lib/libtilemul*.so, bin/tilemul}
set(package ${CMAKE_CURRENT_BINARY_DIR}/tilemul)

# The stable ABI is used only where scikit-build-core asks for it, as in scripts/build-wheel.
nanobind_add_module(tilemul_python STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS
  ../src/tools/broadcast.cpp
  src/array.cpp
  src/epilogue_array.cpp
  src/dlpack.cpp
  src/functions.cpp
  src/mma.cpp
  src/module.cpp
  src/numpy.cpp
  src/packed.cpp
  src/product.cpp
  src/torch.cpp
  src/torch_kernels.cpp
)
target_include_directories(tilemul_python SYSTEM PRIVATE ${DLPACK_INCLUDE_DIR})
get_target_property(nanobind tilemul_python LINK_LIBRARIES)
list(FILTER nanobind INCLUDE REGEX ^nanobind-)
target_compile_options(${nanobind} PRIVATE -w)
set_target_properties(${nanobind} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# The shared libraries have the process's one thread pool and its drivers, so no archive is linked.
target_include_directories(tilemul_python PRIVATE ../src)
target_link_libraries(tilemul_python PRIVATE tilemul Python::NumPy)
set_target_properties(tilemul_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package}
                      INSTALL_RPATH $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>/lib)

if(SKBUILD)
  install(TARGETS tilemul_python DESTINATION tilemul)
  install(TARGETS ${tilemul_libraries} DESTINATION tilemul/lib)
  if(TILEMUL_BUILD_CLI)
    install(TARGETS tilemul_program DESTINATION tilemul/bin)
  endif()
else()
  file(MAKE_DIRECTORY ${package}/bin ${package}/lib ${package}/torch)
  file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
       tilemul/*.py tilemul/*.pyi tilemul/torch/*.py)
  foreach(file IN LISTS sources ITEMS tilemul/py.typed)
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${file} ${CMAKE_CURRENT_BINARY_DIR}/${file} SYMBOLIC)
  endforeach()
  file(CREATE_LINK ../../../tilemul ${package}/bin/tilemul SYMBOLIC)
  file(CREATE_LINK ../../../libtilemul_blas.so ${package}/lib/libtilemul_blas.so SYMBOLIC)
endif()
