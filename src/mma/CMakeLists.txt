target_sources(tilemul_objects PRIVATE
  amd.cpp
  arithmetic.cpp
  catalogue.cpp
  execute.cpp
  format.cpp
  layout.cpp
  nvidia.cpp
)
