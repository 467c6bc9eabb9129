cmake_minimum_required(VERSION 3.18)
project(feedline LANGUAGES NONE)

option(FEEDLINE_REQUIRE_NATIVE "Fail, instead of installing without the native code" OFF)

macro(do_without missing)
  if(FEEDLINE_REQUIRE_NATIVE)
    message(FATAL_ERROR "The native image decoder needs ${missing}.")
  endif()
  message(WARNING "The native image decoder needs ${missing}. Pillow will decode images instead, more slowly.")
  return()
endmacro()

include(CheckLanguage)
check_language(CXX)
if(NOT UNIX OR NOT CMAKE_CXX_COMPILER)
  unset(CMAKE_CXX_COMPILER CACHE)  # Look again next time: the user may have installed one.
  do_without("a C++ compiler on Linux or macOS")
endif()
enable_language(CXX)

include(CheckIncludeFileCXX)
unset(HAS_CXX_20 CACHE)
check_include_file_cxx(span HAS_CXX_20 -std=c++20)
if(NOT HAS_CXX_20)
  do_without("a C++20 compiler, such as GCC 10 or later")
endif()

find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  do_without("Python's headers")
endif()
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_feistel NOMINSIZE native/feistel.cpp)
target_compile_features(_feistel PRIVATE cxx_std_20)
install(TARGETS _feistel LIBRARY DESTINATION feedline/_plan)

nanobind_add_module(_packing NOMINSIZE native/packing.cpp)
target_compile_features(_packing PRIVATE cxx_std_20)
install(TARGETS _packing LIBRARY DESTINATION feedline/_plan)

nanobind_add_module(_rows NOMINSIZE native/rows.cpp)
install(TARGETS _rows LIBRARY DESTINATION feedline/_records)

find_package(JPEG)
if(JPEG_FOUND)
  # Other libjpegs cannot decode part of an image.
  include(CheckCXXSymbolExists)
  set(CMAKE_REQUIRED_INCLUDES ${JPEG_INCLUDE_DIRS})
  set(CMAKE_REQUIRED_LIBRARIES ${JPEG_LIBRARIES})
  unset(JPEG_IS_TURBO CACHE)
  check_cxx_symbol_exists(jpeg_crop_scanline "stdio.h;jpeglib.h" JPEG_IS_TURBO)
endif()
if(NOT JPEG_FOUND OR NOT JPEG_IS_TURBO)
  do_without("libjpeg-turbo's headers")
endif()

# Free of Python, so that fuzzers and sanitizers can link it alone.
add_library(feedline_core STATIC
  native/blur.cpp
  native/colour.cpp
  native/erase.cpp
  native/exif.cpp
  native/file.cpp
  native/filter.cpp
  native/geometry.cpp
  native/huffman.cpp
  native/job.cpp
  native/jpeg.cpp
  native/kernels_avx2.cpp
  native/kernels_portable.cpp
  native/mix.cpp
  native/resize.cpp
  native/steps.cpp
  native/tables.cpp
  native/view.cpp
  native/warp.cpp
)
set_target_properties(feedline_core PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
target_compile_features(feedline_core PUBLIC cxx_std_20)
# A fused multiply-add rounds once where NumPy rounds twice, and the two must agree to the bit.
# Loops that choose between floats are vectorised only if the compiler may work out both.
target_compile_options(feedline_core PRIVATE -Wall -Wextra -ffp-contract=off -fno-trapping-math)
target_link_libraries(feedline_core PRIVATE JPEG::JPEG)

nanobind_add_module(_native native/bindings.cpp)
target_link_libraries(_native PRIVATE feedline_core)
# A libjpeg-turbo outside the system's folders, as conda's is, must be found again at import.
set_target_properties(_native PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS _native LIBRARY DESTINATION feedline/vision)
