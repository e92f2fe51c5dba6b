#pragma once

#include "bench/common/options.h"
#include "bench/common/pair.h"
#include "gpuwire/transfer.h"

namespace gpuwire::detail {

class TimedLoop;
struct XferEnds;
struct XferOptions;
struct XferPoint;

using MakeXferLoop = std::function<std::unique_ptr<TimedLoop>(const XferOptions&, const XferPoint&,
                                                              const XferEnds&)>;

struct XferOptions {
  PairOptions pair;
  bool local = false;
  bool is_local_peer = false;          ///< Started by --local, so it says and writes nothing.
  std::vector<std::string> arguments;  ///< The whole command line.
  std::vector<std::string> tuning;     ///< The flags given that only some transports use.
  std::string csv;
  std::string samples;
  std::string log_level = "info";

  std::string backend = "auto";
  std::string encryption = "auto";
  std::string op_type = "write";
  std::string mem_type = "auto";  ///< "gpu", "cpu", or "auto" for the GPU if there is one.
  std::string initiator_mem_type;
  std::string target_mem_type;
  int gpu = 0;
  std::optional<int> dst_gpu;
  unsigned initiator_devices = 1;
  unsigned target_devices = 1;

  std::uint64_t buffer_size = 32768;
  bool sweep_sizes = false;
  std::uint64_t sweep_start = 8;
  std::uint64_t sweep_max = 1 << 20;
  std::uint64_t sweep_step = 0;
  std::uint64_t batch = 1;
  bool sweep_batches = false;
  std::uint64_t batch_start = 1;
  std::uint64_t batch_max = 32768;
  std::uint32_t iters = 500;
  std::uint32_t warmup_iters = 50;
  unsigned pipeline_depth = 1;
  bool use_session = false;
  bool batch_transfer = true;
  bool contiguous = false;
  bool validate = true;

  unsigned channels = 4;
  unsigned workers = 1;
  std::string poll_mode = "polling";
  std::uint64_t chunk_bytes = 65536;
  unsigned max_chunks = 64;
  bool chunking = true;
  double request_timeout = 60;
  RdmaOptions rdma;

  // For `compat`.
  unsigned threads = 1;                   ///< Pairs on each device.
  std::uint32_t large_iters_divisor = 1;  ///< For messages over 1 MiB.
  bool times_phases = false;              ///< Of preparing, posting and waiting.

  // For a loop in another language.
  MakeXferLoop make_loop;
  bool busy_wait = false;
  bool beside_cpp = false;
};

/// Meets the other rank, which it starts for --local, and runs `body` on each.
void run_ranks(const XferOptions& options, const Record& settings, Report& report,
               const std::function<void(Pair&, bool on_gpu)>& body);
void bench_xfer(const XferOptions& options, Report& report);

}  // namespace gpuwire::detail
