# Decides which optional parts are built, and provides their libraries: an installed package first,
# else a pinned download. -DFETCHCONTENT_FULLY_DISCONNECTED=ON forbids downloads, and
# -DFETCHCONTENT_SOURCE_DIR_<PACKAGE>=DIR names sources that are already unpacked.
include(FetchContent)
if(POLICY CMP0135)
  cmake_policy(SET CMP0135 NEW)  # Unpacked files are as new as their unpacking.
endif()

# For each package: its oldest usable version, and the download's address and SHA-256.
set(CLI11_pin 2.1 https://github.com/CLIUtils/CLI11/archive/refs/tags/v2.4.2.tar.gz
    f2d893a65c3b1324c50d4e682c0cdc021dd0477ae2c048544f39eed6654b699a)
set(fmt_pin 9 https://github.com/fmtlib/fmt/archive/refs/tags/11.0.2.tar.gz
    6cb1e6d37bdcb756dbbe59be438790db409cdb4868c66e888d5df9f13f7c027f)
set(nlohmann_json_pin 3.10 https://github.com/nlohmann/json/releases/download/v3.11.3/json.tar.xz
    d6c65aca6b1ed68e7a182f4757257b107ae403032760ed6ef121c9d55e81757d)
set(GTest_pin 1.11 https://github.com/google/googletest/archive/refs/tags/v1.15.2.tar.gz
    7b42b4d6ed48810c5362c265a17faebe90dc2373c885e5216439d37927f02926)

# Sets `provided`. FetchContent would stop the configuration on a failed download, so it is handed
# an archive that is already here.
function(tilemul_provide package version url sha256)
  set(provided TRUE PARENT_SCOPE)
  find_package(${package} ${version} CONFIG QUIET)
  if(${package}_FOUND)
    return()
  endif()
  string(TOUPPER ${package} upper_case)
  get_filename_component(file ${url} NAME)
  set(archive ${FETCHCONTENT_BASE_DIR}/${package}-${file})
  if(NOT EXISTS ${archive} AND NOT FETCHCONTENT_SOURCE_DIR_${upper_case})
    set(status 1)
    if(NOT FETCHCONTENT_FULLY_DISCONNECTED)
      message(STATUS "${package} is not installed; downloading ${url}")
      file(DOWNLOAD ${url} ${archive}.part STATUS status INACTIVITY_TIMEOUT 20 TIMEOUT 300
           TLS_VERIFY ON)
    endif()
    if(NOT status MATCHES "^0;")
      set(provided FALSE PARENT_SCOPE)
      return()
    endif()
    file(RENAME ${archive}.part ${archive})
  endif()

  set(BUILD_SHARED_LIBS OFF)
  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)  # These variables override the package's options.
  set(FMT_INSTALL OFF)
  set(INSTALL_GTEST OFF)
  if(CMAKE_VERSION VERSION_GREATER_EQUAL 3.25)
    set(system SYSTEM)
  endif()
  FetchContent_Declare(${package} ${system} URL ${archive} URL_HASH SHA256=${sha256})
  FetchContent_MakeAvailable(${package})
endfunction()

# Without what it needs, a part whose option is AUTO is left out, and one that is ON is an error.
function(tilemul_lacks option needs)
  if(NOT ${option} STREQUAL AUTO)
    message(FATAL_ERROR "${option} needs ${needs}. Run scripts/setup, or pass -D${option}=OFF.")
  endif()
  message(NOTICE "note: leaving out ${option}, which needs ${needs}")
  set(${option} OFF PARENT_SCOPE)
endfunction()

macro(tilemul_needs option)
  foreach(package ${ARGN})
    if(${option})
      tilemul_provide(${package} ${${package}_pin})
      if(NOT provided)
        tilemul_lacks(${option} ${package})
      endif()
    endif()
  endforeach()
endmacro()

tilemul_needs(TILEMUL_BUILD_CLI CLI11 fmt nlohmann_json)
tilemul_needs(TILEMUL_BUILD_TESTS GTest)

if(TILEMUL_BUILD_PYTHON)
  find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module NumPy
               ${SKBUILD_SABI_COMPONENT})
  if(Python_FOUND)
    execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir ERROR_QUIET
                    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
    find_package(nanobind 3 CONFIG QUIET)
    # Debian's dlpack.h is too old. DLPack's makers publish a current one in apache-tvm-ffi.
    execute_process(COMMAND ${Python_EXECUTABLE} -c
                    "from importlib.util import find_spec; print(find_spec('tvm_ffi').origin, end='')"
                    ERROR_QUIET OUTPUT_VARIABLE tvm_ffi)
    cmake_path(REPLACE_FILENAME tvm_ffi include)
    find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h PATHS ${tvm_ffi} NO_DEFAULT_PATH)
  endif()
  if(NOT nanobind_FOUND OR NOT DLPACK_INCLUDE_DIR)
    tilemul_lacks(TILEMUL_BUILD_PYTHON
                  "Python 3.10 or later with its headers, NumPy, nanobind 3 and apache-tvm-ffi")
  endif()
endif()
