gpuwire_add_layer(OBJECT USES packet verbs SOURCES
  af_packet/packet_link.cpp
  af_packet/packet_receiver.cpp
  af_packet/packet_sender.cpp
  capture/capture.cpp
  capture/fragments.cpp
  capture/input.cpp
  capture/socket_filter.cpp
  capture/merged_datagrams.cpp
  capture/pcap.cpp
  capture/pcapng.cpp
  common/patterns.cpp
  common/receive_buffers.cpp
  common/socket_link.cpp
  common/steering.cpp
  common/timestamps.cpp
  common/verbs_memory.cpp
  dpdk/device.cpp
  dpdk/dpdk_link.cpp
  dpdk/dpdk_receiver.cpp
  dpdk/dpdk_sender.cpp
  ibverbs/raw_link.cpp
  ibverbs/raw_receiver.cpp
  ibverbs/raw_sender.cpp
  loopback/loopback.cpp
  roce/connection.cpp
  roce/roce_link.cpp
  roce/roce_receiver.cpp
  roce/roce_sender.cpp
  tcp/tcp_link.cpp
  tcp/tcp_receiver.cpp
  tcp/tcp_sender.cpp
  udp/udp_link.cpp
  udp/udp_receiver.cpp
  udp/udp_sender.cpp
  user/user_link.cpp)

pkg_check_modules(pcap REQUIRED IMPORTED_TARGET GLOBAL libpcap)
target_link_libraries(gpuwire_engines PRIVATE PkgConfig::pcap ZLIB::ZLIB)

# Only the headers of libxdp and libbpf are used here. The libraries are loaded on first use.
pkg_check_modules(xdp libxdp>=1.2 libbpf>=1)
if(xdp_FOUND)
  target_sources(gpuwire_engines PRIVATE
    af_xdp/af_xdp.cpp
    af_xdp/program.cpp
    af_xdp/socket.cpp
    af_xdp/xdp_receiver.cpp
    af_xdp/xdp_sender.cpp)
  target_include_directories(gpuwire_engines SYSTEM PRIVATE ${xdp_INCLUDE_DIRS})
else()
  message(STATUS "Building without the af_xdp engine, which needs libxdp-dev and libbpf-dev")
  target_sources(gpuwire_engines PRIVATE af_xdp/af_xdp_absent.cpp)
endif()

# DPDK has to be linked, so the part that calls it is a module.
cmake_path(GET gpuwire_plugins_from_bin PARENT_PATH gpuwire_modules_from_bin)
set_source_files_properties(dpdk/device.cpp PROPERTIES
  COMPILE_DEFINITIONS GPUWIRE_MODULES_FROM_BIN="${gpuwire_modules_from_bin}")
pkg_check_modules(dpdk IMPORTED_TARGET GLOBAL libdpdk>=22.11)
if(dpdk_FOUND)
  add_library(gpuwire_dpdk MODULE
    dpdk/module/eal.cpp dpdk/module/ethdev.cpp dpdk/module/pools.cpp dpdk/module/rule.cpp)
  target_include_directories(gpuwire_dpdk PRIVATE
    $<TARGET_PROPERTY:gpuwire_engines,INTERFACE_INCLUDE_DIRECTORIES>)
  target_compile_definitions(gpuwire_dpdk PRIVATE
    ALLOW_EXPERIMENTAL_API GPUWIRE_VERSION_TEXT="${PROJECT_VERSION}")
  target_link_libraries(gpuwire_dpdk PRIVATE gpuwire_base gpuwire_error PkgConfig::dpdk)
  target_link_options(gpuwire_dpdk PRIVATE LINKER:--as-needed LINKER:--no-undefined)
  set_target_properties(gpuwire_dpdk PROPERTIES PREFIX "" OUTPUT_NAME dpdk
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${gpuwire_modules_from_bin})
  install(TARGETS gpuwire_dpdk DESTINATION ${CMAKE_INSTALL_LIBDIR}/gpuwire COMPONENT runtime)
else()
  message(STATUS "Building without the dpdk engine, which needs libdpdk-dev 22.11 or later")
endif()
gpuwire_unite_folders(sockets af_packet capture common loopback tcp udp user)
gpuwire_unite_folders(bypass af_xdp dpdk ibverbs roce)
