target_sources(tilemul_objects PRIVATE
  chains.cpp
  compare.cpp
  cpu_kernels.cpp
  cpu_probes.cpp
  gpu_probes.cpp
  operands.cpp
  peak.cpp
  sources.cpp
)
