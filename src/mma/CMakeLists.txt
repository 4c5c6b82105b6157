target_sources(tilemul_objects PRIVATE
  amd.cpp
  arithmetic.cpp
  catalogue.cpp
  execute.cpp
  format.cpp
  layout.cpp
  lower.cpp
  nvidia.cpp
  replay.cpp
  rewrite.cpp
  tokens.cpp
)

# The replay's short loops must be unrolled.
set_source_files_properties(replay.cpp TARGET_DIRECTORY tilemul_objects
                            PROPERTIES COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-O3>)
