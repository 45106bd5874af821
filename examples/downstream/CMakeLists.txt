# The programs of BUILD.bazel, built against a folder that tools/install made:
#
#   cmake -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.19)
project(downstream CXX)

find_package(Baton REQUIRED)

function(program name)
  add_executable(${name} ${name}.cc)
  target_link_libraries(${name} PRIVATE ${ARGN})
endfunction()

program(partition Baton::partition)
program(load Baton::serialization)
program(recompute Baton::checkpoint)
program(data_parallel Baton::dist)
program(pipeline Baton::baton)
program(lora Baton::nn)
program(generate Baton::lm)
program(exported Baton::exported)
