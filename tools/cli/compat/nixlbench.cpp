// `compat nixlbench`, over `bench xfer`.

#include <fmt/core.h>

#include <cstdlib>

#include "bench/common/path.h"
#include "bench/xfer/xfer.h"
#include "cli/compat/compat.h"
#include "memory/buffer.h"

namespace gpuwire::detail {
namespace {

struct NixlFlags {
  std::string config_file;
  std::string backend;
  std::string runtime = "etcd";
  std::string mode = "sg";
  std::string etcd_endpoints;
  std::string asio_address = "127.0.0.1";
  std::uint16_t asio_port = 12345;
  std::string devices = "all";
};

void add_nixl_flags(CompatTool& tool, XferOptions& options, NixlFlags& flags) {
  CLI::App& command = tool.command;
  const auto add_memory = [&](const char* flag, std::string& target) {
    command.add_option(flag, target, "[DRAM]")
        ->transform(also({{"vram", "gpu"}, {"dram", "cpu"}}))
        ->transform(one_of({"dram", "vram"}));
  };
  command.add_option("--config_file", flags.config_file, "Flags as TOML")->type_name("FILE");
  command.add_option("--backend", flags.backend, "UCX, or a transport of gpuwire's [auto]");
  add_memory("--initiator_seg_type", options.initiator_mem_type);
  add_memory("--target_seg_type", options.target_mem_type);
  command.add_option("--op_type", options.op_type, "[WRITE]")->transform(one_of({"write", "read"}));
  add_count(command, "--start_block_size", options.sweep_start, "", 1, 0x1p40);
  add_count(command, "--max_block_size", options.sweep_max, "", 1, 0x1p40);
  add_count(command, "--start_batch_size", options.batch_start, "", 1, Session::kMostPieces);
  add_count(command, "--max_batch_size", options.batch_max, "", 1, Session::kMostPieces);
  add_count(command, "--num_iter", options.iters, "", 1, 1e8);
  add_count(command, "--warmup_iter", options.warmup_iters, "", 0, 1e8);
  add_count(command, "--large_blk_iter_ftr", options.large_iters_divisor,
            "Divides the iterations of blocks over 1 MiB", 1, 1e6);
  add_count(command, "--pipeline_depth", options.pipeline_depth, "", 1, 4096);
  add_count(command, "--num_threads", options.threads, "", 1, 64);
  add_count(command, "--num_initiator_dev", options.initiator_devices, "With --mode MG", 1, 64);
  add_count(command, "--num_target_dev", options.target_devices, "The same number", 1, 64);
  command.add_option("--mode", flags.mode, "[SG]")->transform(one_of({"sg", "mg"}));
  command.add_option("--device_list", flags.devices, "The first is the RDMA device [all]");
  command.add_flag("--check_consistency")->description("The data is always checked");
  command.add_option("--runtime_type", flags.runtime, "[ETCD]")
      ->transform(one_of({"etcd", "asio"}));
  command.add_option("--etcd_endpoints", flags.etcd_endpoints, "Ranks meet at its host");
  command.add_option("--asio_address", flags.asio_address, "Or here, with ASIO")->check(host());
  add_count(command, "--asio_port", flags.asio_port, "", 1, 65535);

  tool.allow_only("--worker_type", "nixl", "There is no NVSHMEM worker.");
  tool.allow_only("--scheme", "pairwise", "A benchmark has one initiator and one target.");
  tool.allow_only("--randomize_location_mode", "none", "Each iteration uses the same offsets.");
  tool.refuse("--recreate_xfer --reregister_mem", "Memory and requests are prepared once.");
  tool.refuse("--enable_vmm --use_hugepages", "Memory comes from TransferEngine::allocate.");
  tool.refuse("--use_device_api", "For writes from a kernel, use gpuwire bench write-bw.");
  tool.ignore(
      "--enable_pt --progress_threads= --prepared_xfer --total_buffer_size= --benchmark_group= "
      "--randomize_location_mode_seed=");
  // Those of the back ends that --backend refuses.
  tool.ignore(
      "--filepath= --filenames= --num_files= --storage_enable_direct --gds_batch_pool_size= "
      "--gds_batch_limit= --gds_mt_num_threads= --posix_api_type= --posix_ios_pool_size= "
      "--posix_kernel_queue_size= --gpunetio_device_list= --gpunetio_oob_list= --obj_access_key= "
      "--obj_secret_key= --obj_session_token= --obj_bucket_name= --obj_scheme= --obj_region= "
      "--obj_use_virtual_addressing --obj_endpoint_override= --obj_req_checksum= --obj_ca_bundle= "
      "--obj_crt_min_limit= --obj_accelerated_enable --obj_accelerated_type= "
      "--azure_blob_account_url= --azure_blob_container_name= --azure_blob_connection_string= "
      "--infinia_config_file= --hf3fs_iopool_size= --gusli_client_name= "
      "--gusli_max_simultaneous_requests= --gusli_config_file= --gusli_device_byte_offsets= "
      "--gusli_device_security= --gusli_try_use_uring");
}

void choose_transport(const NixlFlags& flags, XferOptions& options) {
  if (!flags.backend.empty()) options.backend = lower_case(flags.backend);
  if (std::count(kBackends.begin(), kBackends.end(), options.backend) == 0) {
    throw refusal("--backend " + flags.backend,
                  "There are no storage back ends. Use UCX, or one of: " + join(kBackends) + ".");
  }
  if (flags.devices != "all") options.rdma.device = split(flags.devices, ',').front();
  follow_rdma_flags(options.rdma, options.backend);
}

/// nixlbench rounds its counts up, so that threads and large blocks get whole iterations.
void round_iterations(XferOptions& options, CompatTool& tool) {
  const std::uint32_t multiple = options.threads * options.large_iters_divisor;
  const std::uint32_t asked = std::exchange(options.iters, round_up(options.iters, multiple));
  if (options.iters != asked)
    tool.notes.push_back(fmt::format("--num_iter is rounded up to {}", options.iters));
  options.iters /= options.threads;
  options.warmup_iters = round_up(options.warmup_iters, multiple) / options.threads;
}

/// Both ranks have one command line, and nixlbench leaves their order to etcd.
void arrange_meeting(const NixlFlags& flags, XferOptions& options, CompatTool& tool) {
  PairOptions& pair = options.pair;
  const bool uses_asio = flags.runtime == "asio";
  if (options.local) {
    if (!flags.etcd_endpoints.empty()) tool.notes.emplace_back("etcd is not used with --local");
    return;
  }
  if (uses_asio && tool.command.count("--port") == 0) pair.port = flags.asio_port;
  if (!pair.rank && find_launch()) {
    tool.notes.emplace_back("etcd is not used: the ranks come from the launcher");
    return rename_result_for_rank(tool.invocation);
  }
  if (pair.master_ip.empty() && !uses_asio && !flags.etcd_endpoints.empty()) {
    std::string_view url = split(flags.etcd_endpoints, ',').front();
    if (url.find("://") != std::string_view::npos) url.remove_prefix(url.find("://") + 3);
    const auto endpoint = parse_endpoint("tcp://" + std::string(url.substr(0, url.find('/'))));
    if (!endpoint) {
      throw Error(Layer::config, "--etcd_endpoints: '" + flags.etcd_endpoints + "' names no host",
                  "Write it like http://10.0.0.1:2379.");
    }
    pair.master_ip = endpoint->host;
  }
  if (pair.master_ip.empty()) pair.master_ip = flags.asio_address;
  tool.notes.push_back(fmt::format(
      "etcd is not used. The ranks meet at {} port {}, and the first to start on that host "
      "initiates. If neither runs there, give both --master-ip with the address of one",
      pair.master_ip, pair.port));
  if (pair.rank) return;
  pair.rank = try_to_take_first_rank(pair.master_ip, pair.port) ? 0 : 1;
  rename_result_for_rank(tool.invocation, *pair.rank);
}

void set_nixl_table(CompatTool& tool, const XferOptions& options) {
  tool.heading = fmt::format("{:<20}", "Block Size (B)");
  for (const char* name :
       {"Batch Size", "B/W (GB/Sec)", "Avg Lat. (us)", "Avg Prep (us)", "P99 Prep (us)",
        "Avg Post (us)", "P99 Post (us)", "Avg Tx (us)", "P99 Tx (us)"})
    tool.heading += fmt::format("{:<15}", name);
  tool.heading += "\n" + std::string(160, '-');
  const bool has_sum = options.initiator_devices * options.threads > 1;
  tool.format_row = [has_sum, threads = options.threads](const Record& row) {
    if (has_sum && text_in(row, "pair") != "all") return std::string();
    std::string line = fmt::format("{:<20}{:<15}{:<15.6f}{:<15.1f}", text_in(row, "msg_bytes"),
                                   text_in(row, "batch"), figure_in(row, "bw_gb_per_s"),
                                   figure_in(row, "avg_lat_us") * threads);
    for (const std::string phase : {"prepare", "post", "transfer"}) {
      line += fmt::format("{:<15.1f}{:<15.1f}", figure_in(row, phase + "/mean_us"),
                          tail_in(row, phase + "/p99_us", phase + "/max_us"));
    }
    return line;
  };
}

}  // namespace

std::vector<std::string> expand_gflags(const CLI::App& command, std::span<char*> flags) {
  const auto knows = [&](const std::string& name) {
    return command.get_option_no_throw("--" + name) != nullptr;
  };
  std::vector<std::string> words;
  for (const std::string_view word : flags) {
    const std::size_t start = word.starts_with("--") ? 2 : word.starts_with('-') ? 1 : word.size();
    const std::size_t end = std::max(start, std::min(word.find('='), word.size()));
    std::string name(word.substr(start, end - start));
    std::replace(name.begin(), name.end(), '-', '_');
    words.push_back(name.size() > 1 && knows(name) ? "--" + name + std::string(word.substr(end))
                    : name.starts_with("no") && knows(name.substr(2))
                        ? "--" + name.substr(2) + "=false"
                        : std::string(word));
  }
  std::string path;
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (words[i] == "--config_file" && i + 1 < words.size()) path = words[i + 1];
    if (words[i].starts_with("--config_file=")) path = words[i].substr(words[i].find('=') + 1);
  }
  if (path.empty()) return words;
  std::istringstream file(read_whole_file(path, std::size_t{1} << 20, Layer::config,
                                          "Give --config_file a TOML file of flags."));
  // The command line comes after these, and so wins.
  for (const CLI::ConfigItem& item : CLI::ConfigTOML().from_config(file)) {
    if (!item.inputs.empty() && !item.inputs.front().empty())
      words.insert(words.begin(), "--" + item.fullname() + "=" + join(item.inputs, ","));
  }
  return words;
}

void add_nixlbench(CLI::App& compat, std::span<char*> arguments, Invocation& invocation) {
  CompatTool& tool =
      CompatTool::add(compat, "nixlbench", "NIXL's benchmark", "bench xfer", invocation);
  const auto flags = std::make_shared<NixlFlags>();
  const auto options = std::make_shared<XferOptions>();
  options->arguments.assign(arguments.begin(), arguments.end());
  options->mem_type = "cpu";
  options->sweep_sizes = options->sweep_batches = options->use_session = true;
  options->sweep_start = 4 << 10;
  options->sweep_max = 64 << 20;
  options->batch_max = 1;
  options->iters = 1000;
  options->warmup_iters = 100;
  options->large_iters_divisor = 16;
  options->times_phases = true;
  add_nixl_flags(tool, *options, *flags);
  add_xfer_peer_flags(tool.command, *options);

  tool.command.callback([&tool, options, flags] {
    if (flags->mode == "sg" && options->initiator_devices > 1) {
      throw refusal("--num_initiator_dev with --mode SG",
                    "Start two processes with --mode MG; each then drives all its devices.");
    }
    choose_transport(*flags, *options);
    round_iterations(*options, tool);
    arrange_meeting(*flags, *options, tool);
    set_nixl_table(tool, *options);
    if (options->is_local_peer) tool.invocation.json.clear();
    tool.invocation.inputs = {flags->config_file};
    const auto benchmark = [options](Report& report) {
      const std::string& device = options->rdma.device;
      if (options->backend == "ucx" && !device.empty()) {
        require_rdma(options->rdma);  // UCX would only warn, and use another.
        const bool has_port = device.find(':') != std::string::npos;
        setenv("UCX_NET_DEVICES", (device + (has_port ? "" : ":1")).c_str(), 1);
      }
      bench_xfer(*options, report);
    };
    tool.run(benchmark, !options->is_local_peer);
  });
}

}  // namespace gpuwire::detail
