add_executable(fit_costs EXCLUDE_FROM_ALL fit_costs.cpp)
target_link_libraries(fit_costs PRIVATE tilemul_internal)
target_include_directories(fit_costs PRIVATE ${PROJECT_SOURCE_DIR}/tests)
