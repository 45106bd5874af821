# find_package(Baton) defines Baton::PACKAGE for each package, and Baton::baton for all of them.
# With COMPONENTS that need no LibTorch, such as `partition`, it defines only such packages.
#
# BatonBuild.cmake, which tools/install writes, says how this copy of Baton was built.
if(CMAKE_VERSION VERSION_LESS 3.19)
  set(Baton_FOUND FALSE)
  set(Baton_NOT_FOUND_MESSAGE "Baton needs CMake 3.19 or later.")
  return()
endif()
cmake_policy(VERSION 3.19...3.25)
include("${CMAKE_CURRENT_LIST_DIR}/BatonBuild.cmake")
get_filename_component(_baton_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

macro(_baton_refuse)
  set(Baton_FOUND FALSE)
  string(CONCAT Baton_NOT_FOUND_MESSAGE ${ARGV})
  return()
endmacro()

# Sets `result` to a message if the LibTorch in `folder` is not the one that Baton was built against.
# Two builds of one version, such as pip's and conda's, need not have the same ABI.
function(_baton_compare_torch folder result)
  include("${CMAKE_CURRENT_FUNCTION_LIST_DIR}/BatonBuild.cmake")
  get_filename_component(folder "${folder}" ABSOLUTE)
  file(SHA256 "${folder}/lib/libc10.so" sha256)
  set(text "")
  if(NOT sha256 STREQUAL _baton_c10_sha256)
    file(STRINGS "${folder}/share/cmake/Torch/TorchConfigVersion.cmake" version
      REGEX "^set\\(PACKAGE_VERSION " LIMIT_COUNT 1)
    string(REGEX MATCH "[0-9][0-9.]*" version "${version}")
    string(CONCAT text
      "Baton was built against LibTorch ${_baton_torch_version} in ${_baton_torch_folder}, but this "
      "project uses another build, LibTorch ${version} in ${folder}. Use the first, in a new build "
      "folder, or install Baton again with `tools/install --libtorch=${folder}`.")
  endif()
  set(${result} "${text}" PARENT_SCOPE)
endfunction()

# Runs at the end of the project's folder, which may have found another LibTorch after Baton.
function(_baton_check_later_torch)
  if(Torch_DIR)
    _baton_compare_torch("${Torch_DIR}/../../.." mismatch)
    if(mismatch)
      message(FATAL_ERROR "${mismatch}")
    endif()
  endif()
endfunction()

if(NOT CMAKE_CXX_COMPILER_LOADED)
  _baton_refuse("Baton is a C++ library. Enable CXX in project() before find_package(Baton).")
endif()

# Objects compiled for one release of libstdc++ do not link with an older one.
include(CheckCXXSourceCompiles)
check_cxx_source_compiles("
  #include <cstddef>
  static_assert(_GLIBCXX_RELEASE >= ${_baton_libstdcxx} && _GLIBCXX_USE_CXX11_ABI, \"\");
  int main() {}" BATON_HAS_LIBSTDCXX_${_baton_libstdcxx})
if(NOT BATON_HAS_LIBSTDCXX_${_baton_libstdcxx})
  unset(BATON_HAS_LIBSTDCXX_${_baton_libstdcxx} CACHE)
  _baton_refuse(
    "Baton was built for the libstdc++ of GCC ${_baton_libstdcxx} or later with the C++11 ABI, "
    "which this project's compiler, ${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}, does "
    "not use. Use such a compiler, or install Baton again with "
    "`tools/install --compiler=${CMAKE_CXX_COMPILER}`.")
endif()

set(_baton_with_torch TRUE)
if(Baton_FIND_COMPONENTS)
  set(_baton_with_torch FALSE)
endif()
foreach(_baton_package IN LISTS Baton_FIND_COMPONENTS)
  if(_baton_package IN_LIST _baton_packages OR _baton_package STREQUAL "baton")
    set(Baton_${_baton_package}_FOUND TRUE)
  elseif(Baton_FIND_REQUIRED_${_baton_package})
    list(JOIN _baton_packages ", " _baton_names)
    _baton_refuse("Baton has no package `${_baton_package}`. It has ${_baton_names}.")
  endif()
  if("torch" IN_LIST _baton_${_baton_package}_needs OR _baton_package STREQUAL "baton")
    set(_baton_with_torch TRUE)
  endif()
endforeach()

if(_baton_with_torch)
  # The project's own LibTorch comes first, and then the one that Baton was built against.
  if(NOT TARGET torch)
    list(APPEND CMAKE_PREFIX_PATH "${_baton_torch_folder}")
    find_package(Torch QUIET CONFIG)
    list(POP_BACK CMAKE_PREFIX_PATH)
  endif()
  if(NOT TARGET torch OR NOT TARGET c10)
    _baton_refuse(
      "Baton needs LibTorch ${_baton_torch_version}, which was in ${_baton_torch_folder} when Baton "
      "was built. Add its folder to CMAKE_PREFIX_PATH.")
  endif()

  get_target_property(_baton_c10 c10 LOCATION)
  _baton_compare_torch("${_baton_c10}/../.." _baton_mismatch)
  if(_baton_mismatch)
    _baton_refuse("${_baton_mismatch}")
  endif()
  cmake_language(DEFER CALL _baton_check_later_torch)
endif()

foreach(_baton_package IN LISTS _baton_packages)
  set(_baton_links ${_baton_${_baton_package}_needs})
  if(TARGET Baton::${_baton_package} OR ("torch" IN_LIST _baton_links AND NOT _baton_with_torch))
    continue()
  endif()
  list(TRANSFORM _baton_links PREPEND "Baton::")
  list(TRANSFORM _baton_links REPLACE "^Baton::torch$" "torch")
  # An object that registers operators with LibTorch is linked by naming one of its symbols.
  set(_baton_options ${_baton_${_baton_package}_always})
  list(TRANSFORM _baton_options PREPEND "LINKER:--undefined=")
  # The linker would check LibTorch against the toolkit's NCCL, which may be older than the one that
  # LibTorch loads from beside itself.
  if("torch" IN_LIST _baton_links AND TARGET torch_cuda)
    list(APPEND _baton_options "LINKER:--allow-shlib-undefined")
  endif()
  add_library(Baton::${_baton_package} STATIC IMPORTED)
  set_target_properties(Baton::${_baton_package} PROPERTIES
    IMPORTED_LOCATION "${_baton_prefix}/lib/baton/libbaton_${_baton_package}.a"
    IMPORTED_LINK_INTERFACE_LANGUAGES CXX
    INTERFACE_COMPILE_FEATURES cxx_std_20
    # Clang 18 and later name constrained templates as GCC does only with this flag.
    INTERFACE_COMPILE_OPTIONS
      "$<$<AND:$<COMPILE_LANG_AND_ID:CXX,Clang>,$<VERSION_GREATER_EQUAL:$<CXX_COMPILER_VERSION>,18>>:-fclang-abi-compat=17>"
    INTERFACE_INCLUDE_DIRECTORIES
      "${_baton_prefix}/include/baton/third_party;${_baton_prefix}/include"
    INTERFACE_LINK_LIBRARIES
      "${_baton_links};${_baton_prefix}/lib/baton/libbaton_dependencies.so;-pthread"
    INTERFACE_LINK_OPTIONS "${_baton_options}")
endforeach()

if(_baton_with_torch AND NOT TARGET Baton::baton)
  list(TRANSFORM _baton_packages PREPEND "Baton::" OUTPUT_VARIABLE _baton_links)
  add_library(Baton::baton INTERFACE IMPORTED)
  set_target_properties(Baton::baton PROPERTIES INTERFACE_LINK_LIBRARIES "${_baton_links}")
endif()
