#include "bench/xfer/xfer_plan.h"

#include <fmt/core.h>

#include <map>
#include <set>

namespace gpuwire::detail {
namespace {

constexpr std::size_t kMostPoints = 100000;

std::vector<std::uint64_t> sweep(std::uint64_t start, std::uint64_t most, std::uint64_t step,
                                 const char* what) {
  if (start > most) {
    throw Error(Layer::config,
                fmt::format("the sweep of {} starts at {}, above its end of {}", what, start, most),
                "Raise its end.");
  }
  std::vector<std::uint64_t> values;
  for (std::uint64_t value = start; value <= most; value += step == 0 ? value : step) {
    values.push_back(value);
    if (values.size() > kMostPoints) {
      throw Error(Layer::config, fmt::format("the sweep has over {} sizes", kMostPoints),
                  "Raise --sweep-step.");
    }
  }
  return values;
}

}  // namespace

std::vector<XferPoint> plan_points(const XferOptions& options) {
  if (options.initiator_devices != options.target_devices) {
    throw Error(Layer::config, "--num-initiator-dev and --num-target-dev differ",
                "Devices work in pairs, so give both the same number.");
  }
  const auto sizes = options.sweep_sizes ? sweep(options.sweep_start, options.sweep_max,
                                                 options.sweep_step, "sizes")
                                         : std::vector{options.buffer_size};
  const auto batches = options.sweep_batches
                           ? sweep(options.batch_start, options.batch_max, 0, "batches")
                           : std::vector{options.batch};
  std::vector<XferPoint> points;
  for (const std::uint64_t bytes : sizes) {
    for (const std::uint64_t batch : batches)
      points.push_back({bytes, batch, options.contiguous ? bytes : bytes + 1});
  }
  return points;
}

Record shared_settings(const XferOptions& options) {
  const auto memory = [&](const std::string& own) { return own.empty() ? options.mem_type : own; };
  const auto count = [](std::uint64_t value) { return Cell(value); };
  Record settings{{"backend", options.backend},
                  {"op_type", options.op_type},
                  {"initiator_mem_type", memory(options.initiator_mem_type)},
                  {"target_mem_type", memory(options.target_mem_type)},
                  {"num_initiator_dev", count(options.initiator_devices)},
                  {"buffer_size", options.buffer_size},
                  {"all", options.sweep_sizes},
                  {"sweep_start_size", options.sweep_start},
                  {"sweep_max_size", options.sweep_max},
                  {"sweep_step", options.sweep_step},
                  {"transfer_batch_size", options.batch},
                  {"all_batch", options.sweep_batches},
                  {"start_batch_size", options.batch_start},
                  {"max_batch_size", options.batch_max},
                  {"iters", count(options.iters)},
                  {"warmup_iters", count(options.warmup_iters)},
                  {"pipeline_depth", count(options.pipeline_depth)},
                  {"enable_sess", options.use_session},
                  {"enable_batch_transfer", options.batch_transfer},
                  {"batch_contiguous", options.contiguous},
                  {"skip_validate", !options.validate},
                  {"num_qp_per_transfer", count(options.channels)},
                  {"num_worker_threads", count(options.workers)},
                  {"poll_cq_mode", options.poll_mode},
                  {"chunk_bytes", options.chunk_bytes},
                  {"max_chunks", count(options.max_chunks)},
                  {"disable_chunking", !options.chunking}};
  if (options.encryption != "auto") settings.emplace_back("encryption", options.encryption);
  if (options.threads != 1) settings.emplace_back("num_threads", count(options.threads));
  if (options.large_iters_divisor != 1)
    settings.emplace_back("large_blk_iter_ftr", count(options.large_iters_divisor));
  return settings;
}

TransferOptions engine_options(const XferOptions& options, const std::string& address) {
  return {.address = address,
          .transport = options.backend,
          .channels = options.channels,
          .workers = options.workers,
          .chunk_bytes = options.chunk_bytes,
          .max_chunks = options.chunking ? options.max_chunks : 1,
          .spin = options.poll_mode == "polling" ? 10ms : 0ms,
          .peer_timeout = from_seconds(options.pair.peer_timeout),
          .request_timeout = from_seconds(options.request_timeout),
          .rdma = options.rdma,
          .encryption = parse_encryption(options.encryption)};
}

std::vector<std::string> idle_flags(const XferOptions& options, const std::string& transport) {
  if (transport == "rdma") return {};
  std::set<std::string> heeded;
  if (transport == "shm" || transport == "tcp")
    heeded = {"--num-worker-threads", "--chunk-bytes", "--max-chunks", "--disable-chunking"};
  if (transport == "tcp") heeded.insert("--num-qp-per-transfer");
  std::vector<std::string> idle;
  for (const std::string& flag : options.tuning) {
    if (!heeded.contains(flag)) idle.push_back(flag);
  }
  return idle;
}

}  // namespace gpuwire::detail
