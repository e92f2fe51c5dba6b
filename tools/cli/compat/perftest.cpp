// `compat ib_write_lat` and `compat ib_write_bw`, over `bench write-lat` and `bench write-bw` with
// a CPU thread writing.

#include <fmt/core.h>

#include "bench/write/write.h"
#include "cli/compat/compat.h"
#include "gpuwire/version.h"

namespace gpuwire::detail {
namespace {

struct PerftestFlags {
  std::uint64_t size = 0;
  bool all_sizes = false;
  std::uint32_t post_list = 1;
  unsigned ib_port = 0;
  std::string source_ip;
  bool ipv6 = false;
  std::string cuda;
  bool gigabits = false;
  bool no_peak = false;
  std::string output;  ///< Prints just this figure.
};

std::string perftest_rule() {
  return std::string(87, '-');
}

void add_shared_flags(CompatTool& tool, WriteOptions& options, PerftestFlags& flags) {
  CLI::App& command = tool.command;
  RdmaOptions& rdma = options.rdma;
  command.set_version_flag("-V,--version", "gpuwire " + std::string(version()));
  command.add_option("SERVER", options.server, "Without it, this is the server")->check(host());
  command.add_flag("--local", options.local, "Be both, in one process");
  add_count(command, "-p,--port", options.pair.port, "", 1, 65535);
  command.add_option("--source_ip,--bind_source_ip", flags.source_ip, "This side's address [any]")
      ->check(host());
  command.add_flag("--ipv6-addr", flags.ipv6, "Listen on IPv6");
  add_timeout_flags(command, options.pair);
  add_backend_flag(command, options.backend);
  add_count(command, "-s,--size", flags.size, "", 1, 0x1p32);
  command.add_flag("-a,--all", flags.all_sizes, "Sizes from 2 to 2^23");
  add_count(command, "-n,--iters", options.iters, "", 1, 1e8);
  command.add_option("-d,--ib-dev", rdma.device, "Chooses the rdma transport");
  add_count(command, "-i,--ib-port", flags.ib_port, "", 1, 255);
  command.add_option("-x,--gid-index", rdma.gid_index)->check(between(0, 255));
  add_count(command, "-S,--sl", rdma.service_level, "", 0, 15);
  add_count(command, "-T,--tos,--tclass", rdma.traffic_class, "", 0, 255);

  tool.allow_only("-c,--connection", "RC", "Transfers use reliable connections.");
  tool.allow_only("--pkey_index", "0", "Queue pairs use the default partition.");
  tool.refuse("-D,--duration= --run_infinitely", "Give a number of iterations with -n.");
  tool.refuse("-m,--mtu=", "Queue pairs use the port's active MTU.");
  tool.refuse("-I,--inline_size= -Q,--cq-mod= -e,--events --use_old_post_send --write_with_imm",
              "The transport decides how it posts and polls.");
  tool.refuse(
      "--use_hugepages --odp --mmap= --mmap-offset= --cuda_mem_type= --use_rocm= "
      "--use_musa= --use_neuron= --use_hl= --use_mlu= --use_opencl= --use-null-mr "
      "--use_data_direct --disable_pcie_relaxed --payload_file_path= --gpu_touch=",
      "Memory comes from TransferEngine::allocate.");
  tool.refuse("--pin_cores= --numa_node=", "Start it under taskset or numactl instead.");
  tool.refuse("--out_json --out_json_file= -W,--report-counters=", "Use --json FILE.");
  tool.refuse("--dlid= --ipv6 --force-link= -L,--hop_limit= --flow_label=",
              "Choose the route with -d and -x.");
  tool.ignore(
      "-F,--CPU-freq -R,--rdma_cm -z,--comm_rdma_cm,--com_rdma_cm -u,--qp-timeout= --retry_count= "
      "-f,--margin= -r,--rx-depth= --recv_post_list= --cpu_util --dont_xchg_versions --mr_per_qp "
      "--perform_warm_up --wait_destroy= --disable_numa --use_cuda_dmabuf --data_validation "
      "--data_validation_debug --no_lock");
}

void add_latency_flags(CompatTool& tool, PerftestFlags& flags) {
  tool.command.add_option("--output", flags.output)->transform(one_of({"latency"}));
  tool.refuse("-C,--report-cycles -H,--report-histogram,--report-histogrm -U,--report-unsorted",
              "For every sample, use gpuwire bench write-lat --samples FILE.");
  tool.refuse("--latency_gap=", "Each write follows the answer to the last.");
  tool.refuse("--use_cuda= --use_cuda_bus_id=",
              "A CPU cannot poll GPU memory. Use gpuwire compat gpunetio-write-lat.");
  tool.ignore("--report_gbits -t,--tx-depth=");
}

void add_bandwidth_flags(CompatTool& tool, WriteOptions& options, PerftestFlags& flags) {
  CLI::App& command = tool.command;
  command.add_option("--output", flags.output)->transform(one_of({"bandwidth", "message_rate"}));
  command.add_flag("--report_gbits", flags.gigabits, "Gb/s rather than MiB/s");
  command.add_flag("-N,--noPeak", flags.no_peak);
  add_count(command, "-q,--qp", options.channels, "Queue pairs or connections", 1, 256);
  add_count(command, "-t,--tx-depth", options.requests_in_flight, "For each of those", 1, 15000);
  add_count(command, "-l,--post_list", flags.post_list, "", 1, 1024);
  command.add_option("--use_cuda,--use_cuda_bus_id", flags.cuda, "Memory on this GPU");
  tool.refuse("-b,--bidirectional --report-both --reversed", "Only the client writes.");
  tool.refuse("-O,--dualport --report-per-port", "A transfer uses one port.");
  tool.refuse("--rate_limit= --rate_units= --rate_limit_type= --burst_size= --typical_pkt_size=",
              "Writes are not paced.");
  tool.refuse("-w,--limit_bw= -y,--limit_msgrate=", "Judge a result with gpuwire compare.");
}

void set_latency_table(CompatTool& tool, const PerftestFlags& flags) {
  // perftest gives half of each round trip.
  tool.format_row = [is_bare = !flags.output.empty()](const Record& row) {
    const auto half = [&](const char* key) { return tail_in(row, key, "max_us") / 2; };
    const double mean = figure_in(row, "t_half_iter_us");
    if (is_bare) return fmt::format("{:f}", mean);
    return fmt::format(
        " {:<7} {}          {:<7.2f}        {:<7.2f}      {:<7.2f}  \t       {:<7.2f}     \t"
        "{:<7.2f}\t\t{:<7.2f} \t\t{:<7.2f}",
        text_in(row, "bytes"), text_in(row, "iterations"), half("min_us"), half("max_us"),
        half("p50_us"), mean, figure_in(row, "stdev_us") / 2, half("p99_us"), half("p999_us"));
  };
  tool.heading =
      " #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    "
      "t_stdev[usec]   99% percentile[usec]   99.9% percentile[usec] ";
}

void set_bandwidth_table(CompatTool& tool, const PerftestFlags& flags) {
  tool.format_row = [flags](const Record& row) {
    const double unit = flags.gigabits ? 8 : 1e9 / 0x1p20;  // Its MB are 2^20 bytes.
    const double average = figure_in(row, "bw_gb_per_s") * unit;
    const double rate = figure_in(row, "mwrites_per_s");
    if (!flags.output.empty())
      return fmt::format("{:f}", flags.output == "bandwidth" ? average : rate);
    return fmt::format(" {:<7}    {:<10.0f}       {:<7.2f}            {:<7.2f}\t\t   {:<7.6f}",
                       text_in(row, "bytes"), figure_in(row, "iterations") * flags.post_list,
                       flags.no_peak ? 0 : figure_in(row, "peak_gb_per_s") * unit, average, rate);
  };
  tool.heading = fmt::format(
      " #bytes     #iterations    BW peak[{0}/sec]    BW average[{0}/sec]   MsgRate[Mpps]",
      flags.gigabits ? "Gb" : "MB");
}

void apply_perftest_flags(const PerftestFlags& flags, WriteOptions& options) {
  options.sizes = {flags.size};
  if (flags.all_sizes) options.sizes.clear();
  for (std::uint64_t size = 2; flags.all_sizes && size <= 1 << 23; size *= 2)
    options.sizes.push_back(size);
  if (options.iters % flags.post_list != 0) {
    throw Error(Layer::config, "--iters is not a multiple of --post_list", "Change one of them.");
  }
  if (std::uint64_t{options.iters} * options.channels > 1e8)
    throw Error(Layer::config, "--iters times --qp is over 100 million", "Lower one of them.");
  // Its counts are of messages on each queue pair, and ours of lists on all.
  options.post_list = {flags.post_list};
  options.iters = options.iters / flags.post_list * options.channels;
  options.requests_in_flight =
      std::max(options.requests_in_flight / flags.post_list, 1U) * options.channels;
  if (!flags.cuda.empty()) options.gpu = flags.cuda;
  options.cpu_writes_gpu_memory = !flags.cuda.empty();
  if (flags.ib_port > 1 && options.rdma.device.empty())
    throw Error(Layer::config, "--ib-port needs --ib-dev", "Name the device with -d.");
  if (flags.ib_port != 0 && !options.rdma.device.empty())
    options.rdma.device += ":" + std::to_string(flags.ib_port);
  follow_rdma_flags(options.rdma, options.backend);
  if (options.local) {
    options.server.clear();
  } else if (!options.server.empty()) {
    options.pair.self_ip = flags.source_ip;
  } else {
    options.listen = !flags.source_ip.empty() ? flags.source_ip : flags.ipv6 ? "::" : "0.0.0.0";
  }
}

void add_perftest_tool(CLI::App& compat, bool is_latency, Invocation& invocation) {
  CompatTool& tool =
      CompatTool::add(compat, is_latency ? "ib_write_lat" : "ib_write_bw",
                      is_latency ? "perftest's write latency" : "perftest's write bandwidth",
                      is_latency ? "bench write-lat" : "bench write-bw", invocation);
  const auto flags = std::make_shared<PerftestFlags>();
  const auto options = std::make_shared<WriteOptions>();
  flags->size = is_latency ? 2 : 65536;
  options->surfaces = {"cpu"};
  options->iters = is_latency ? 1000 : 5000;
  options->warmup_iters = 0;
  options->repeats = 1;
  options->channels = 1;
  options->requests_in_flight = 128;
  add_shared_flags(tool, *options, *flags);
  is_latency ? add_latency_flags(tool, *flags) : add_bandwidth_flags(tool, *options, *flags);

  tool.command.callback([&tool, is_latency, options, flags] {
    apply_perftest_flags(*flags, *options);
    (is_latency ? set_latency_table : set_bandwidth_table)(tool, *flags);
    tool.heading = flags->output.empty() ? perftest_rule() + "\n" + tool.heading : "";
    if (flags->output.empty()) tool.format_end = [](const auto&) { return perftest_rule(); };
    tool.invocation.inputs = {};
    tool.run([is_latency, options](Report& report) {
      (is_latency ? bench_write_lat : bench_write_bw)(*options, report);
    });
  });
}

}  // namespace

void add_perftest_tools(CLI::App& compat, Invocation& invocation) {
  for (const bool is_latency : {true, false}) add_perftest_tool(compat, is_latency, invocation);
}

}  // namespace gpuwire::detail
