target_sources(tilemul_objects PRIVATE
  complex/complex.cpp

  copy/copy.cpp

  drivers/backends.cpp
  drivers/block_cache.cpp
  drivers/compiler.cpp
  drivers/cuda/api.cpp
  drivers/cuda/driver.cpp
  drivers/cuda/overlap.cpp
  drivers/faults.cpp
  drivers/graph_scratch.cpp
  drivers/hip/api.cpp
  drivers/hip/driver.cpp
  drivers/kernel_cache.cpp
  drivers/kernel_source.cpp
  drivers/libraries.cpp
  drivers/metal/driver.cpp
  drivers/metal/objc.cpp
  drivers/metal/pending.cpp

  gemv/cost.cpp
  gemv/plan.cpp
  gemv/quantized.cpp

  hopper/cost.cpp
  hopper/loads.cpp
  hopper/plan.cpp
  hopper/setup.cpp
  hopper/variants.cpp

  mirror/mirror.cpp

  plan/config.cpp
  plan/family.cpp
  plan/head_start.cpp
  plan/kernel_set.cpp
  plan/kernels.cpp
  plan/plan.cpp
  plan/tuning.cpp

  portable/choices.cpp
  portable/cost.cpp
  portable/design.cpp
  portable/instruction.cpp
  portable/plan.cpp

  profiles/description.cpp
  profiles/profile.cpp
  profiles/profile_file.cpp

  residues/moduli.cpp
  residues/residues.cpp

  run/compile_ahead.cpp
  run/run.cpp
  run/self_check.cpp

  split_k/split_k.cpp
  split_k/unfused_gate.cpp

  unpack/unpack.cpp
)

# Embeds the device sources, which are the .cu and .h files, as the initialisers {"name", R"(text)"}.
set(kernel_dir ${CMAKE_CURRENT_SOURCE_DIR})
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/embedded_kernels.inc)
file(GLOB_RECURSE kernel_files CONFIGURE_DEPENDS ${kernel_dir}/*.h ${kernel_dir}/*.cu)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/src "-DFILES=${kernel_files}" -DOUTPUT=${embedded}
          -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS ${kernel_files} ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  COMMENT "Embedding the GPU kernels"
  VERBATIM)
add_custom_target(tilemul_embedded_kernels DEPENDS ${embedded})
add_dependencies(tilemul_objects tilemul_embedded_kernels)
target_include_directories(tilemul_objects PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
