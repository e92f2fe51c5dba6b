// `compat gpunetio-write-lat` and `compat gpunetio-write-bw`: DOCA GPUNetIO's examples, over
// `bench write-lat` and `bench write-bw` with a kernel writing.

#include <fmt/core.h>

#include "bench/write/write.h"
#include "cli/compat/compat.h"

namespace gpuwire::detail {
namespace {

/// Its bandwidth kernel has this many threads, which each post one write in a round.
constexpr std::uint32_t kWritesInRound = 512;

std::string path_for_handler(unsigned handler) {
  if (handler <= 2) return handler == 0 ? "auto" : handler == 1 ? "proxy" : "mlx5";
  throw refusal(fmt::format("-p {}", handler),
                "Use 0 (auto), 1 (a CPU proxy) or 2 (the kernel rings the doorbell).");
}

void set_gpunetio_table(CompatTool& tool, bool is_latency) {
  const std::string rule(is_latency ? 94 : 84, '-');
  tool.heading = fmt::format(
      "{0}\n{1}\n{0}", rule,
      is_latency
          ? " #bytes \t#iterations    Unidirectional[usec]    Bidirectional[usec]    CUDA "
            "Kernel[usec]"
          : " #bytes     #iterations    BW average[Gbps]   MsgRate[Mpps]    CUDA Kernel[ms]");
  tool.format_row = [is_latency](const Record& row) {
    const double iterations = figure_in(row, "iterations");
    if (!is_latency) {
      return fmt::format(
          " {:<7}    \t{:<7.0f}           {:<7.6f}            {:<7.6f}            {:<7.6f}",
          text_in(row, "bytes"), iterations * kWritesInRound, figure_in(row, "bw_gb_per_s") * 8,
          figure_in(row, "mwrites_per_s"), figure_in(row, "total_us") / 1e3);
    }
    const double round_trip_us = figure_in(row, "t_cuda_us");
    return fmt::format(" {:<7} \t\t{:<7.0f}          {:<7.2f}       \t\t{:<7.2f}    \t \t{:<7.2f}",
                       text_in(row, "bytes"), iterations, round_trip_us / 2, round_trip_us,
                       round_trip_us * iterations);
  };
}

void add_gpunetio_tool(CLI::App& compat, bool is_latency, Invocation& invocation) {
  CompatTool& tool =
      CompatTool::add(compat, is_latency ? "gpunetio-write-lat" : "gpunetio-write-bw",
                      is_latency ? "gpunetio_verbs_write_lat" : "gpunetio_verbs_write_bw",
                      is_latency ? "bench write-lat" : "bench write-bw", invocation);
  CLI::App& command = tool.command;
  const auto options = std::make_shared<WriteOptions>();
  options->surfaces = {"gpu"};
  options->sizes = {1};
  for (std::uint64_t size = 64; size <= (is_latency ? 16U << 10 : 1U << 20); size *= 2)
    options->sizes.push_back(size);
  options->iters = 2048;
  options->pair.port = 5000;
  command.add_option("-c", options->server, "Be the client of this server")->check(host());
  command.add_option("--listen", options->listen, "The server's own address [any]")->check(host());
  command.add_flag("--local", options->local, "Be both, in one process");
  add_count(command, "--port", options->pair.port, "The server's port", 1, 65535);
  add_timeout_flags(command, options->pair);
  add_backend_flag(command, options->backend);
  command.add_option("-d", options->rdma.device, "The RDMA device; chooses the rdma transport");
  command.add_option("-g", options->gpu, "The GPU's PCI address or index [0]");
  add_count(command, "-i", options->iters, "Iterations", 1, 1e8);
  command.add_option("-l", options->rdma.gid_index, "The GID's index")->check(between(0, 255));
  command.add_option_function<unsigned>(
      "-p", [options](const unsigned& handler) { options->path = path_for_handler(handler); },
      "Who rings the NIC: 0 auto, 1 a CPU proxy, 2 the kernel [0]");
  tool.allow_only("-r", "0", "The doorbell record is always written by software.");

  command.callback([&tool, is_latency, options] {
    if (!is_latency) {
      if (options->iters % kWritesInRound != 0) {
        throw Error(Layer::config, fmt::format("-i is not a multiple of {}", kWritesInRound),
                    "Round it up.");
      }
      options->post_list = {kWritesInRound};
      options->warmup_iters = options->iters /= kWritesInRound;
    }
    follow_rdma_flags(options->rdma, options->backend);
    if (options->path == "mlx5" && options->backend == "auto") options->backend = "rdma";
    if (options->local) options->server.clear();
    if (!options->local && options->listen.empty()) options->listen = "0.0.0.0";
    set_gpunetio_table(tool, is_latency);
    tool.invocation.inputs = {};
    tool.run([is_latency, options](Report& report) {
      (is_latency ? bench_write_lat : bench_write_bw)(*options, report);
    });
  });
}

}  // namespace

void add_gpunetio_tools(CLI::App& compat, Invocation& invocation) {
  for (const bool is_latency : {true, false}) add_gpunetio_tool(compat, is_latency, invocation);
}

}  // namespace gpuwire::detail
