# tilemul_add_test(NAME sources...) builds NAME_test and registers it with CTest.
function(tilemul_add_test name)
  add_executable(${name}_test ${ARGN})
  target_link_libraries(${name}_test PRIVATE tilemul_internal GTest::gtest_main)
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_options(${name}_test PRIVATE -O0)  # Tests spend their time in the library.
  add_test(NAME ${name} COMMAND ${name}_test)
endfunction()

# Every folder with a CMakeLists.txt holds the tests of the layer that it is named after.
file(GLOB layers CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(layer IN LISTS layers)
  get_filename_component(folder ${layer} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
