// The flags of the benchmarks of the packet path.

#include "bench/ingest/ingest.h"
#include "bench/pipeline/pipeline.h"
#include "bench/raw_lat/raw_lat.h"
#include "bench/readers/readers.h"
#include "bench/record/record.h"
#include "bench/reorder/reorder.h"
#include "bench/send/send_bench.h"
#include "cli/flag_kinds.h"
#include "config/method.h"

namespace gpuwire::detail {
namespace {

template <class Options>
void add_stream_flags(CLI::App& command, Options& options) {
  add_list(command, "--size", options.sizes, "Sample bytes in a packet")
      ->transform(size_suffixes());
  add_list(command, "--convert", options.conversions,
           "copy, INPUT:OUTPUT[:complex|:swap_iq] or all");
  std::vector<std::string> methods;
  for (const Method* method : all_methods()) {
    if (method->example != nullptr) methods.emplace_back(method->name);
  }
  methods.emplace_back("all");
  add_list(command, "--method", options.methods, "How packets are placed")
      ->transform(one_of(methods));
}

template <class Options>
void add_packet_flags(CLI::App& command, Options& options) {
  command.add_option("--source", options.source, "Where the packets are [the device's own memory]")
      ->transform(one_of({"device", "pinned", "host"}));
  add_stream_flags(command, options);
  command.add_option("--loss", options.loss, "The share of packets left out [0]")
      ->check(between(0, 0.5));
  command.add_option("--duplicate", options.duplicate, "The share sent twice [0]")
      ->check(between(0, 0.5));
}

}  // namespace

PipelineBenchOptions& add_bench_pipeline(CLI::App& bench, Invocation& invocation) {
  CLI::App& command =
      add_command(bench, "pipeline", "Time one live stream, from polling to batches", invocation);
  PipelineBenchOptions& options = add_bench_flags(command, bench_pipeline, invocation);
  add_packet_flags(command, options);
  add_list(command, "--queues", options.queues, "Receiving queues, all into one stage")
      ->transform(size_suffixes());
  add_list(command, "--sources", options.sources,
           "Senders that take turns, where the method has an axis for them")
      ->transform(size_suffixes());
  add_count(command, "--shuffle", options.shuffle, "Packets in a group that arrives in any order",
            1, 1024);
  add_count(command, "--batch", options.batch_bytes, "Sample bytes in a batch", 8, 0x1p32);
  add_count(command, "--ring", options.ring_bytes, "Sample bytes in the source's ring", 1, 0x1p40);
  command.add_option("--rate", options.rate_gbit_per_s, "Gb/s of samples [unpaced]")
      ->check(between(0.001, 1e5));
  command.add_option("--seconds", options.seconds, "For each row [1]")->check(between(0.01, 3600));
  add_list(command, "--beside", options.loads, "What keeps the GPU busy")
      ->transform(one_of({"none", "matmul", "attention"}));
  command.add_flag_callback(
      "--beside-matmul", [&options] { options.loads = {"matmul"}; }, "The same as --beside matmul");
  command.add_flag("--send", options.sends_again, "Convert each batch back, and make its packets");
  add_count(command, "--reserve-sms", options.reserved_multiprocessors,
            "Multiprocessors for the stage alone, in a green context", 0, 1024);
  return options;
}

namespace {

void add_bench_reorder(CLI::App& bench, Invocation& invocation) {
  CLI::App& command =
      add_command(bench, "reorder", "Time reorder on packets in memory", invocation);
  ReorderBenchOptions& options = add_bench_flags(command, bench_reorder, invocation);
  add_packet_flags(command, options);
  add_list(command, "--offset", options.offsets, "Where they start in the frame")
      ->transform(size_suffixes());
  command.add_option("--total", options.total_bytes, "Sample bytes in a push [256M]")
      ->transform(size_suffixes());
  command
      .add_option("--batch", options.batch_bytes,
                  "Sample bytes in a batch [as --total; 8M with --method]")
      ->transform(size_suffixes());
  command.add_option("--iters", options.iters, "Samples for each row [9]")->check(between(1, 1e6));
}

void add_bench_ingest(CLI::App& bench, Invocation& invocation) {
  CLI::App& command =
      add_command(bench, "ingest", "Find the highest loss-free UDP rate", invocation);
  IngestBenchOptions& options = add_bench_flags(command, bench_ingest, invocation);
  add_list(command, "--size", options.sizes, "Bytes in a datagram")->transform(size_suffixes());
  add_list(command, "--queues", options.queues, "Receiving queues")->transform(size_suffixes());
  add_list(command, "--tx-queues", options.tx_queues,
           "Sending queues, with each of those [as many]")
      ->transform(size_suffixes());
  add_list(command, "--path", options.paths,
           "With GSO and GRO, without them, and a plain loop; hw is the same as gso")
      ->transform(one_of({"gso", "hw", "no-gso", "plain"}));
  command.add_option("--seconds", options.seconds, "How long the rate must hold [2]")
      ->check(between(0.01, 86400));
  command.add_option("--trial-seconds", options.trial_seconds, "The length of a search step [0.5]")
      ->check(between(0.01, 3600));
  command.add_option("--steps", options.steps, "Search steps [4]")->check(between(0, 20));
}

void add_bench_readers(CLI::App& bench, Invocation& invocation) {
  CLI::App& command =
      add_command(bench, "readers", "Time a published stream beside the same alone", invocation);
  ReadersBenchOptions& options = add_bench_flags(command, bench_readers, invocation);
  add_count(command, "--readers", options.readers, "Lossless readers, each in a process", 1, 64);
  add_count(command, "--size", options.size, "Sample bytes in a packet", 64, 65000);
  add_count(command, "--batch", options.batch_bytes, "Sample bytes in a batch", 65536, 0x1p30);
  command.add_option("--seconds", options.seconds, "For each round [1]")
      ->check(between(0.01, 3600));
  add_count(command, "--iters", options.iters, "Rounds", 1, 1000);
}

void add_bench_record(CLI::App& bench, Invocation& invocation) {
  CLI::App& command =
      add_command(bench, "record", "Time recording beside plain writes", invocation);
  RecordBenchOptions& options = add_bench_flags(command, bench_record, invocation);
  command.add_option("--folder", options.folder, "On the disk to measure [.]")->type_name("FOLDER");
  add_list(command, "--format", options.formats, "Packets, batches, or as --output writes them")
      ->transform(one_of({"pcap", "raw", "samples", "hdf5"}));
  add_method_flag(command, "--method", options.method);
  add_count(command, "--size", options.size, "Sample bytes in a packet", 64, 65000);
  command.add_option("--total", options.total_bytes, "Bytes in each file [1G]")
      ->transform(size_suffixes())
      ->check(between(1, 1e15));
  add_count(command, "--iters", options.iters, "Files for each row", 1, 1000);
}

void add_bench_send(CLI::App& bench, Invocation& invocation) {
  CLI::App& command =
      add_command(bench, "send", "Time a sender, from an array to packets", invocation);
  SendBenchOptions& options = add_bench_flags(command, bench_send, invocation);
  add_list(command, "--path", options.paths, "Where the packets go")
      ->transform(one_of({"memory", "udp", "paced"}));
  add_stream_flags(command, options);
  add_count(command, "--batch", options.batch_bytes, "Sample bytes in a batch", 8, 0x1p28);
  command.add_option("--rate", options.rate_gbit_per_s, "Gb/s, for the path paced [1]")
      ->check(between(0.001, 1e5));
  command.add_option("--seconds", options.seconds, "For each row [1]")->check(between(0.01, 3600));
}

void add_bench_raw_lat(CLI::App& bench, Invocation& invocation) {
  CLI::App& command =
      add_command(bench, "raw-lat", "Time one packet between direct queues", invocation);
  const auto options = std::make_shared<RawLatOptions>();
  command
      .add_option("--config", options->config.path,
                  "With a direct queue each way [UDP on loopback]")
      ->type_name("FILE");
  add_set_flag(command, options->config.overrides);
  command.add_flag("--portable", options->portable, "Substitute software for absent hardware");
  add_list(command, "--size", options->sizes, "Bytes in a frame")->transform(size_suffixes());
  add_count(command, "--iters", options->iters, "Packets for each row", 1, 1e8);
  add_count(command, "--warmup-iters", options->warmup_iters, "Packets before those", 0, 1e8);
  command.add_option("--timeout-us", options->timeout_us, "How long a packet may take [100000]")
      ->check(between(1, 1e8));
  add_table_flags(command, *options);
  command.callback([options, &invocation] {
    invocation.inputs = {options->config.path};
    invocation.outputs = {options->csv, options->samples};
    invocation.run = [options](Report& report) { bench_raw_lat(*options, report); };
  });
}

}  // namespace

void add_stream_benches(CLI::App& bench, Invocation& invocation) {
  add_bench_reorder(bench, invocation);
  add_bench_pipeline(bench, invocation);
  add_bench_ingest(bench, invocation);
  add_bench_raw_lat(bench, invocation);
  add_bench_readers(bench, invocation);
  add_bench_record(bench, invocation);
  add_bench_send(bench, invocation);
}

}  // namespace gpuwire::detail
