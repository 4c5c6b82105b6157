target_sources(tilemul_objects PRIVATE
  cpu.cpp
  isa/avx2.cpp isa/avx512.cpp isa/generic.cpp isa/neon.cpp
  kernels/amx.cpp
  plan/blocking.cpp plan/describe.cpp plan/plan.cpp
  profiles/machine.cpp profiles/profiles.cpp
  run/block_scales.cpp run/complex.cpp run/epilogue.cpp run/gate.cpp run/groups.cpp run/long_k.cpp
  run/nest.cpp run/run.cpp run/scratch.cpp run/subnormals.cpp run/symmetric.cpp run/tiny.cpp
  run/tiny_batch.cpp
  structured/rank_update.cpp structured/stored_triangle.cpp structured/symmetric_factor.cpp
  structured/triangular_factor.cpp)

# Each instruction set's flags apply to its own file alone. On other processors that file is empty.
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ cstddef TILEMUL_X86_64)
if(TILEMUL_X86_64)
  set(avx2 -mavx2 -mfma -mf16c)
  set(avx512 ${avx2} -mbmi2 -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  foreach(isa avx2 avx512)
    set_source_files_properties(isa/${isa}.cpp TARGET_DIRECTORY tilemul_objects
                                PROPERTIES COMPILE_OPTIONS "${${isa}}")
  endforeach()
endif()

# These fill small structs field by field. Copying them in vectors would stall on those stores.
# GCC would clear and copy a Problem or a Plan by `rep stos` and `rep movs`, which start slowly.
include(CheckCXXCompilerFlag)
check_cxx_compiler_flag(-mstringop-strategy=libcall TILEMUL_HAS_STRINGOP_STRATEGY)
set(for_small_structs -fno-tree-slp-vectorize)
if(TILEMUL_HAS_STRINGOP_STRATEGY)
  list(APPEND for_small_structs -mstringop-strategy=libcall)
endif()
set_source_files_properties(plan/blocking.cpp plan/plan.cpp run/nest.cpp run/run.cpp
                            run/tiny.cpp run/tiny_batch.cpp ../api/matmul.cpp ../core/problem.cpp
                            TARGET_DIRECTORY tilemul_objects
                            PROPERTIES COMPILE_OPTIONS "${for_small_structs}")
