// The flags of DOCA GPUNetIO's write tools.

#include "bench/write/write.h"
#include "cli/flag_kinds.h"

namespace gpuwire::detail {
namespace {

void add_peer_flags(CLI::App& command, WriteOptions& options) {
  CLI::Option* const client =
      command.add_option("-c", options.server, "Be the client of this server")->check(host());
  command.add_option("--listen", options.listen, "The server's own address [127.0.0.1]")
      ->check(host())
      ->excludes(client);
  command.add_flag("--local", options.local, "Be both, in one process")->excludes(client);
  add_count(command, "--port", options.pair.port, "The server's port", 1, 65535);
  add_timeout_flags(command, options.pair);
}

void add_path_flags(CLI::App& command, WriteOptions& options) {
  command.add_option("--gpu", options.gpu, "An index or a PCI address [0]");
  add_rdma_flags(command, options.rdma);
  add_backend_flag(command, options.backend);
  command.add_option("--surface", options.surfaces, "Who writes [all that can]")
      ->delimiter(',')
      ->transform(one_of({"gpu", "gpu-queue", "cpu"}));
  command.add_option("--peer", options.peer, "What the server uses [as the client]")
      ->transform(one_of({"gpu", "cpu"}));
  command.add_option("--path", options.path, "How a kernel's writes travel [auto]")
      ->transform(one_of({"auto", "direct", "proxy", "mlx5"}));
  command.add_option("--memory", options.memory, "A kernel's own [auto]")
      ->transform(one_of({"auto", "device", "host"}));
}

void add_write_command(CLI::App& bench, bool is_latency, Invocation& invocation) {
  CLI::App& command =
      is_latency ? add_command(bench, "write-lat", "Time the round trip of a write", invocation)
                 : add_command(bench, "write-bw", "Time a stream of writes", invocation);
  const auto options = std::make_shared<WriteOptions>();
  options->sizes = {is_latency ? 8U : 1U << 20};
  if (!is_latency) {
    options->iters = 2000;
    options->warmup_iters = 200;
  }
  add_peer_flags(command, *options);
  add_path_flags(command, *options);
  CLI::Option* const sizes = add_list(command, "--size", options->sizes, "Bytes in a write")
                                 ->transform(size_suffixes())
                                 ->check(between(1, 0x1p32));
  command.add_flag("--all", options->all_sizes, "Every power of two up to 8 MiB")->excludes(sizes);
  add_list(command, "--post-list", options->post_list, "Writes in an iteration")
      ->transform(size_suffixes())
      ->check(between(1, 1024));
  add_count(command, "--iters", options->iters, "Timed iterations", 1, 1e8);
  add_count(command, "--warmup-iters", options->warmup_iters, "Untimed ones", 0, 1e8);
  command.add_option("--timeout-us", options->timeout_us, "A longer wait is a timeout [1000000]")
      ->check(between(0.001, 3.6e9));
  if (is_latency) {
    command.add_option("--deadline-us", options->deadline_us, "Count the longer round trips")
        ->check(between(0, 3.6e9));
    command.add_flag("--check-each", options->check_each, "Check every write as it arrives");
  }
  add_table_flags(command, *options);
  command.callback([options, is_latency, &invocation] {
    follow_rdma_flags(options->rdma, options->backend);
    if (options->path == "mlx5" && options->backend == "auto") options->backend = "rdma";
    invocation.inputs = {};
    invocation.outputs = {options->csv, options->samples};
    invocation.run = [options, is_latency](Report& report) {
      (is_latency ? bench_write_lat : bench_write_bw)(*options, report);
    };
  });
}

}  // namespace

void add_bench_writes(CLI::App& bench, Invocation& invocation) {
  for (const bool is_latency : {true, false}) add_write_command(bench, is_latency, invocation);
}

}  // namespace gpuwire::detail
