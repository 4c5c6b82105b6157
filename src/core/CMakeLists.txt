target_sources(tilemul_objects PRIVATE call_kind.cpp elements.cpp grid.cpp names.cpp overlap.cpp
               problem.cpp problem_key.cpp quantize.cpp quantized_column.cpp real_form.cpp
               type_rules.cpp views.cpp)
