# cmake -B build && cmake --build build
# gpuwire bench plugin build/mine.so --workload longer-than --param bytes=100
cmake_minimum_required(VERSION 3.22)
project(mine C)
find_package(gpuwire REQUIRED)

gpuwire_add_plugin(mine mine.c)
