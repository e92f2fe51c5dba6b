#pragma once

#include "bench/common/pair.h"
#include "gpuwire/transfer.h"

namespace gpuwire::detail {

/// For `bench write-lat` and `bench write-bw`.
struct WriteOptions {
  PairOptions pair;
  std::string server;  ///< Given to the client only.
  std::string listen;
  bool local = false;
  std::string csv;
  std::string samples;

  std::string gpu = "0";  ///< An index or a PCI address.
  RdmaOptions rdma;
  std::string backend = "auto";
  std::vector<std::string> surfaces;  ///< Empty for all that both sides can run.
  std::string peer = "same";          ///< Who answers: "gpu", "cpu", or the client's own surface.
  std::string path = "auto";
  std::string memory = "auto";

  std::vector<std::uint64_t> sizes;
  bool all_sizes = false;
  std::vector<std::uint64_t> post_list{1};
  std::uint32_t iters = 10000;
  std::uint32_t warmup_iters = 1000;
  double timeout_us = 1e6;
  std::optional<double> deadline_us;
  bool check_each = false;

  // For `compat`.
  unsigned repeats = 5;  ///< Of each row of write-bw.
  unsigned channels = 4;
  unsigned requests_in_flight = 16;
  bool cpu_writes_gpu_memory = false;
};

void bench_write_lat(const WriteOptions& options, Report& report);
void bench_write_bw(const WriteOptions& options, Report& report);

}  // namespace gpuwire::detail
