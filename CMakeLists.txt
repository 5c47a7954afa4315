cmake_minimum_required(VERSION 3.18)
project(tracker LANGUAGES CXX)

set(TRACKER_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined or thread")
set(TRACKER_OPTIMIZE "-O3" CACHE STRING "The optimisation level. Every level gives the same bits.")
find_package(Threads REQUIRED)
# The libstdc++ that a conda Python loads is often older than the compiler's.
include(CheckLinkerFlag)
set(OWN_LIBSTDCXX -static-libstdc++ -Wl,--exclude-libs,ALL -Wl,--gc-sections)
check_linker_flag(CXX "${OWN_LIBSTDCXX}" HAS_STATIC_LIBSTDCXX)

# Python reads the layouts of structs from the sources, and refuses a library that was built from others. It computes
# the same hash, in tracker/runtime/_library.py.
file(GLOB_RECURSE SOURCES CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}/tracker" tracker/*.h tracker/*.cpp)
list(SORT SOURCES)
set(HASHES "")
foreach(source ${SOURCES})
  file(SHA256 "${PROJECT_SOURCE_DIR}/tracker/${source}" hash)
  string(APPEND HASHES "${hash}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "tracker/${source}")
endforeach()
string(SHA256 SOURCE_HASH "${HASHES}")

function(add_kernels name)
  add_library(${name} MODULE tracker/kernels/cpu_entries.cpp tracker/runtime/native/executor.cpp)
  target_include_directories(${name} PRIVATE tracker/kernels tracker/runtime)
  target_compile_definitions(${name} PRIVATE TRACKER_SOURCE_HASH="${SOURCE_HASH}")
  set_target_properties(${name} PROPERTIES PREFIX "" SUFFIX ".so" CXX_STANDARD 17 CXX_VISIBILITY_PRESET hidden)
  # One answer on every machine: nothing may fuse or reorder, whatever CXXFLAGS asks for.
  target_compile_options(${name} PRIVATE ${TRACKER_OPTIMIZE} ${ARGN})
  target_compile_options(${name} PRIVATE -fno-fast-math -ffp-contract=off -fno-math-errno -fno-trapping-math)
  target_link_libraries(${name} PRIVATE Threads::Threads)
  if(TRACKER_SANITIZE)
    target_compile_options(${name} PRIVATE -O1 -g1 -fsanitize=${TRACKER_SANITIZE} -fno-sanitize-recover=all)
    # Checks that are calls compile faster than inlined ones.
    target_compile_options(${name} PRIVATE --param=asan-instrumentation-with-call-threshold=0)
    target_link_options(${name} PRIVATE -fsanitize=${TRACKER_SANITIZE})
  elseif(HAS_STATIC_LIBSTDCXX)
    target_link_options(${name} PRIVATE ${OWN_LIBSTDCXX})
  endif()
  install(TARGETS ${name} DESTINATION tracker/runtime/native)
endfunction()

# g++ fuses in vectorised code despite -ffp-contract=off, so the instructions themselves are ruled out.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  add_kernels(kernels_portable -mno-fma -mno-avx)
  set(AVX2 -mno-fma -mno-fma4 -mavx2 -mbmi -mbmi2 -mpopcnt)
  add_kernels(kernels_avx2 -mno-avx512f ${AVX2})
  # AVX-512 has fused instructions of its own, which -mno-fma leaves in.
  add_kernels(kernels_avx512 ${AVX2} -mavx512f -mavx512dq -mavx512bw -mavx512vl -fno-tree-vectorize)
else()
  add_kernels(kernels_portable -fno-tree-vectorize)
endif()

install(DIRECTORY configs/ DESTINATION tracker/config/presets FILES_MATCHING PATTERN "*.toml")
