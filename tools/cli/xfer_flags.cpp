// The flags of `bench xfer` and `bench kv`.

#include "bench/kv/kv.h"
#include "cli/flag_kinds.h"
#include "config/names.h"
#include "gpuwire/transfer.h"

namespace gpuwire::detail {
namespace {

constexpr double kMostBytes = 0x1p40;
constexpr double kMostPieces = Session::kMostPieces;

void add_memory_flags(CLI::App& command, XferOptions& options) {
  const auto add_memory = [&](const char* flag, std::string& target, const char* help) {
    command.add_option(flag, target, help)
        ->transform(one_of({"gpu", "cpu"}))
        ->transform(also({{"vram", "gpu"}, {"dram", "cpu"}}));
  };
  add_memory("--mem-type", options.mem_type, "On both sides [gpu if there is one]");
  add_memory("--initiator-mem-type,--initiator_seg_type", options.initiator_mem_type, "On rank 0");
  add_memory("--target-mem-type,--target_seg_type", options.target_mem_type, "On rank 1");
  add_count(command, "--gpu,--src-gpu", options.gpu, "The GPU's index", 0, 1023);
  command.add_option("--dst-gpu", options.dst_gpu, "Rank 1's GPU [as --gpu]")
      ->check(between(0, 1023));
  add_count(command, "--num-initiator-dev", options.initiator_devices, "Pairs at once", 1, 64);
  add_count(command, "--num-target-dev", options.target_devices, "The same number", 1, 64);
}

void add_sweep_flags(CLI::App& command, XferOptions& options) {
  const auto starts = [](bool& sweep) { return [&sweep](const std::string&) { sweep = true; }; };
  add_count(command, "--buffer-size", options.buffer_size, "Bytes in a message", 1, kMostBytes);
  command.add_flag("--all", options.sweep_sizes, "Sweep the size");
  add_count(command, "--sweep-start-size,--sweep-start", options.sweep_start, "From", 1,
            kMostBytes);
  add_count(command, "--sweep-max-size,--sweep-max", options.sweep_max, "To", 1, kMostBytes);
  add_count(command, "--sweep-step", options.sweep_step, "By; 0 doubles", 0, kMostBytes);
  add_count(command, "--start_block_size", options.sweep_start, "Sweep the size from", 1,
            kMostBytes)
      ->each(starts(options.sweep_sizes));
  add_count(command, "--max_block_size", options.sweep_max, "Sweep the size to", 1, kMostBytes)
      ->each(starts(options.sweep_sizes));
  add_count(command, "--transfer-batch-size,--batch", options.batch, "Messages in a batch", 1,
            kMostPieces);
  command.add_flag("--all-batch", options.sweep_batches, "Sweep the batch, from 1 to 32768");
  add_count(command, "--start_batch_size", options.batch_start, "Sweep it from", 1, kMostPieces)
      ->each(starts(options.sweep_batches));
  add_count(command, "--max_batch_size", options.batch_max, "Sweep it to", 1, kMostPieces)
      ->each(starts(options.sweep_batches));
  add_count(command, "--iters,--num_iter", options.iters, "Timed iterations", 1, 1e8);
  add_count(command, "--warmup-iters,--warmup_iter,--warmup", options.warmup_iters, "Untimed ones",
            0, 1e8);
}

void add_encryption_flag(CLI::App& command, XferOptions& options) {
  command.add_option("--encryption", options.encryption, "Of the transfers [unless on loopback]")
      ->transform(one_of({"auto", "on", "off"}));
}

void add_request_flags(CLI::App& command, XferOptions& options) {
  add_backend_flag(command, options.backend);
  add_encryption_flag(command, options);
  command.add_option("--op-type,--op_type,--op", options.op_type, "What rank 0 does [write]")
      ->transform(one_of({"write", "read"}));
  add_count(command, "--pipeline-depth,--pipeline_depth", options.pipeline_depth,
            "Iterations in flight", 1, 4096);
  command.add_flag("--enable-sess,!--disable-sess", options.use_session,
                   "Keep the session, or [look it up for each request]");
  command.add_flag("--enable-batch-transfer,!--disable-batch-transfer", options.batch_transfer,
                   "[One request for a batch], or one for each message");
  command.add_flag("--batch-contiguous", options.contiguous, "Leave no byte between messages");
  command.add_flag("--check_consistency,!--skip-validate", options.validate,
                   "[Check the data after each row], or not");
  command
      .add_option("--poll_cq_mode,--poll-cq-mode", options.poll_mode, "How threads wait [polling]")
      ->transform(one_of({"polling", "event"}));
}

/// Returns those that only some transports use.
std::vector<CLI::Option*> add_tuning_flags(CLI::App& command, XferOptions& options) {
  std::vector<CLI::Option*> flags{
      add_count(command, "--num-qp-per-transfer,--qp-per-transfer", options.channels,
                "Queue pairs or connections", 1, 256),
      add_count(command, "--num-worker-threads,--worker-threads", options.workers,
                "Threads that copy", 1, 256),
      add_count(command, "--chunk-bytes", options.chunk_bytes, "The least in a chunk", 1,
                kMostBytes),
      add_count(command, "--max-chunks", options.max_chunks, "In a request", 1, kMostPieces),
      command.add_flag_callback(
          "--disable-chunking", [&options] { options.chunking = false; }, "Keep requests whole")};
  const auto add_size = [&](const char* flag, unsigned& target, const char* help) {
    const auto set = [&target](std::int64_t size) { target = std::max<std::int64_t>(size, 0); };
    flags.push_back(
        command.add_option_function<std::int64_t>(flag, set, help)->check(between(-1, 0x1p31)));
  };
  RdmaOptions& rdma = options.rdma;
  add_size("--post-batch-size", rdma.post_batch, "Work requests in a chain [32]");
  add_size("--max-send-wr", rdma.send_depth, "Work requests in flight on a queue pair [512]");
  add_size("--max-cqe-num", rdma.completion_depth, "Chains in flight on a queue pair [512]");
  add_size("--max-msg-sge", rdma.max_sge, "Pieces in a work request [4]");
  for (CLI::Option* flag : add_rdma_flags(command, rdma)) flags.push_back(flag);
  return flags;
}

void complete_rank(XferOptions& options, Invocation& invocation) {
  follow_rdma_flags(options.rdma, options.backend);
  if (!options.pair.rank && !options.local) rename_result_for_rank(invocation);
  invocation.inputs = {};
  invocation.outputs = {options.csv, options.samples};
  // Both ranks have been given the same files' names.
  if (options.is_local_peer) invocation.json.clear();
}

}  // namespace

void add_xfer_peer_flags(CLI::App& command, XferOptions& options) {
  PairOptions& pair = options.pair;
  command.add_option("--rank", pair.rank, "0 initiates and prints; 1 is the target")
      ->check(between(0, 1));
  command.add_flag("--local", options.local, "Start both ranks on this machine");
  command.add_option("--master-ip", pair.master_ip, "Rank 0's address [127.0.0.1]")->check(host());
  command.add_option("--self-ip", pair.self_ip, "This rank's address [by the route]")
      ->check(host());
  add_count(command, "--port", pair.port, "Rank 0's port", 1, 65535);
  add_timeout_flags(command, pair);
  command.add_option("--request-timeout", options.request_timeout, "Seconds for one request [60]")
      ->check(between(0.01, 86400));
  command
      .add_option_function<std::uint16_t>("--local-peer",
                                          [&options](const std::uint16_t& port) {
                                            options.is_local_peer = true;
                                            options.pair.rank = 1;
                                            options.pair.port = port;
                                          })
      ->group("");
}

std::function<void()> add_xfer_flags(CLI::App& command, XferOptions& options,
                                     Invocation& invocation) {
  add_xfer_peer_flags(command, options);
  add_memory_flags(command, options);
  add_sweep_flags(command, options);
  add_request_flags(command, options);
  const std::vector<CLI::Option*> tuning = add_tuning_flags(command, options);
  add_table_flags(command, options);
  command.add_option("--log-level", options.log_level, "What goes to standard error [info]")
      ->transform(one_of(choices_of<LogLevel>()))
      ->transform(also({{"warning", "warn"}}));

  return [&options, tuning, &invocation] {
    for (const CLI::Option* flag : tuning) {
      if (flag->count() != 0) options.tuning.push_back(flag->get_name());
    }
    complete_rank(options, invocation);
  };
}

void add_bench_kv(CLI::App& bench, std::span<char*> arguments, Invocation& invocation) {
  CLI::App& command = add_command(bench, "kv", "Time the transfer of a paged KV cache", invocation);
  const auto options = std::make_shared<KvOptions>();
  XferOptions& xfer = options->xfer;
  xfer.arguments.assign(arguments.begin(), arguments.end());
  xfer.iters = 50;
  xfer.warmup_iters = 5;
  add_xfer_peer_flags(command, xfer);
  command.get_option("--local")->excludes("--rank");
  add_count(command, "--layers", options->layers, "Registrations on each side", 1, 65536);
  add_count(command, "--block", options->block_bytes, "Bytes in a K or V block", 1, 0x1p30);
  add_list(command, "--blocks", options->blocks, "Of each layer in a request")
      ->check(between(1, kMostPieces));
  command.add_option("--mem-type", xfer.mem_type, "On both sides [gpu if there is one]")
      ->transform(one_of({"gpu", "cpu"}));
  command.add_flag("--allocate", options->uses_allocate, "Take host memory from the engine");
  add_count(command, "--gpu", xfer.gpu, "The GPU's index", 0, 1023);
  command.add_option("--dst-gpu", xfer.dst_gpu, "Rank 1's GPU [as --gpu]")->check(between(0, 1023));
  add_backend_flag(command, xfer.backend);
  add_encryption_flag(command, xfer);
  command.add_option("--op", xfer.op_type, "What rank 0 does [write]")
      ->transform(one_of({"write", "read"}));
  add_count(command, "--channels", xfer.channels, "Queue pairs or connections", 1, 256);
  add_count(command, "--workers", options->workers, "Threads that copy", 1, 256);
  add_rdma_flags(command, xfer.rdma);
  add_count(command, "--iters", xfer.iters, "Timed requests", 1, 1e8);
  add_count(command, "--warmup", xfer.warmup_iters, "Untimed ones", 0, 1e8);
  add_table_flags(command, xfer);
  command.callback([options, &invocation] {
    complete_rank(options->xfer, invocation);
    invocation.run = [options](Report& report) { bench_kv(*options, report); };
  });
}

XferOptions& add_bench_xfer(CLI::App& bench, std::span<char*> arguments, Invocation& invocation) {
  CLI::App& command = add_command(bench, "xfer", "Time one-sided transfers", invocation);
  const auto options = std::make_shared<XferOptions>();
  options->arguments.assign(arguments.begin(), arguments.end());
  const auto complete = add_xfer_flags(command, *options, invocation);
  command.get_option("--local")->excludes("--rank");
  command.add_option("--host", options->pair.master_ip, "As --master-ip")
      ->check(host())
      ->excludes("--master-ip");
  command.callback([options, complete, &invocation] {
    complete();
    invocation.run = [options](Report& report) { bench_xfer(*options, report); };
  });
  return *options;
}

}  // namespace gpuwire::detail
