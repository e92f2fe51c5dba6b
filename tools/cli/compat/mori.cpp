// `compat mori-bench-engine` and `compat mori-benchmark`: MORI-IO's C++ and Python benchmarks, over
// `bench xfer`, whose flags are mostly theirs.

#include <fmt/core.h>

#include "bench/xfer/xfer.h"
#include "cli/compat/compat.h"
#include "memory/gpu.h"

namespace gpuwire::detail {
namespace {

struct MoriFlags {
  int target_offset = 0;
  bool single_process = false;
  bool multiprocess = false;
};

void set_bench_engine_table(CompatTool& tool, const XferOptions& options) {
  tool.heading = "MsgSize(B)  Batch  Iters  AvgBW(GB/s)  AvgLat(us)  TotalDur(us)";
  const auto columns = [](const Record& row, double rate, double latency_us) {
    return fmt::format("{:<11} {:<6} {:<6} {:<12.2f} {:<11.2f}", text_in(row, "msg_bytes"),
                       text_in(row, "batch"), text_in(row, "iters"), rate, latency_us);
  };
  const unsigned pairs = options.initiator_devices;
  tool.format_row = [=](const Record& row) {
    const std::string pair = text_in(row, "pair");
    if (pair == "all") return std::string();
    return fmt::format("{}{} {:.1f}", pairs > 1 ? "[gpu " + pair + "] " : "",
                       columns(row, figure_in(row, "bw_gb_per_s"), figure_in(row, "avg_lat_us")),
                       figure_in(row, "total_us"));
  };
  if (pairs == 1) return;
  // It adds up the pairs' own rates, where the row "all" times them together.
  tool.format_end = [=](const std::vector<Record>& rows) {
    std::string text = fmt::format("--- AGGREGATE over {} GPU pairs ---", pairs);
    for (std::size_t first = 0; first + pairs < rows.size(); first += pairs + 1) {
      double rate = 0;
      double latency_us = 0;
      for (const Record& row : std::span(rows).subspan(first, pairs)) {
        rate += figure_in(row, "bw_gb_per_s");
        latency_us += figure_in(row, "avg_lat_us") / pairs;
      }
      text += fmt::format("\n[AGGREGATE] {} (mean lat over {} pairs)",
                          columns(rows[first], rate, latency_us), pairs);
    }
    return text;
  };
}

/// As Python's PrettyTable draws it.
std::string draw_table(const std::string& title,
                       const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::size_t> widths(rows.front().size());
  for (const auto& cells : rows) {
    for (std::size_t i = 0; i < cells.size(); ++i) widths[i] = std::max(widths[i], cells[i].size());
  }
  std::string rule = "+";
  for (const std::size_t width : widths) rule += std::string(width + 2, '-') + "+";
  std::string text =
      fmt::format("+{0:-^{2}}+\n|{1:^{2}}|\n{3}\n", "", title, rule.size() - 2, rule);
  for (const auto& cells : rows) {
    for (std::size_t i = 0; i < cells.size(); ++i)
      text += fmt::format("| {:^{}} ", cells[i], widths[i]);
    text += &cells == rows.data() ? "|\n" + rule + "\n" : "|\n";
  }
  return text + rule;
}

/// Its latencies are those of a whole batch.
void set_python_table(CompatTool& tool, const XferOptions& options) {
  tool.format_end = [pairs = options.initiator_devices](const std::vector<Record>& results) {
    std::vector<std::string> tables;
    for (unsigned pair = 0; pair < pairs; ++pair) {
      std::vector<std::vector<std::string>> rows{{"MsgSize (B)", "BatchSize", "TotalSize (MB)",
                                                  "Max BW (GB/s)", "Avg BW (GB/s)", "Min Lat (us)",
                                                  "Avg Lat (us)"}};
      for (const Record& row : results) {
        if (text_in(row, "pair") != std::to_string(pair)) continue;
        const double bytes = figure_in(row, "msg_bytes") * figure_in(row, "batch");
        const double least_us = figure_in(row, "min_us");
        rows.push_back({text_in(row, "msg_bytes"), text_in(row, "batch")});
        for (const double value :
             {bytes / 1e6, bytes / least_us / 1e3, figure_in(row, "bw_gb_per_s"), least_us,
              figure_in(row, "total_us") / figure_in(row, "iters")})
          rows.back().push_back(fmt::format("{:.2f}", value));
      }
      tables.push_back(draw_table(fmt::format("Initiator Rank {}", pair), rows));
    }
    return join(tables, "\n");
  };
}

void choose_gpus(const MoriFlags& flags, bool is_one_process, XferOptions& options,
                 CompatTool& tool) {
  if (is_one_process) {
    options.local = true;
    options.backend = "cuda-ipc";
    tool.notes.emplace_back("both sides run here, as two processes that share memory by CUDA IPC");
  }
  const int offset = flags.target_offset != 0 ? flags.target_offset : is_one_process ? 1 : 0;
  if (offset != 0 && !options.dst_gpu && gpu_count() > 0)
    options.dst_gpu = is_one_process ? options.gpu + offset : (options.gpu + offset) % gpu_count();
  const bool takes_default = options.initiator_mem_type.empty() || options.target_mem_type.empty();
  if (options.mem_type != "auto" || !takes_default) return;
  options.mem_type = gpu_count() > 0 || options.backend == "cuda-ipc" ? "gpu" : "cpu";
  if (options.mem_type == "cpu")
    tool.substitutions.emplace_back("host memory for the default --mem-type gpu: there is no GPU");
}

void add_mori_tool(CLI::App& compat, bool is_python, std::span<char*> arguments,
                   Invocation& invocation) {
  CompatTool& tool = CompatTool::add(
      compat, is_python ? "mori-benchmark" : "mori-bench-engine",
      is_python ? "MORI-IO's benchmark.py" : "MORI-IO's bench_engine", "bench xfer", invocation);
  CLI::App& command = tool.command;
  const auto flags = std::make_shared<MoriFlags>();
  const auto options = std::make_shared<XferOptions>();
  options->arguments.assign(arguments.begin(), arguments.end());
  if (is_python) {
    options->op_type = "read";
    options->batch = 256;
    options->iters = 128;
    options->warmup_iters = 1;
    options->batch_transfer = false;
  }
  const auto complete = add_xfer_flags(command, *options, invocation);
  command
      .add_option("--host", is_python ? options->pair.self_ip : options->pair.master_ip,
                  is_python ? "This rank's address" : "Rank 0's address")
      ->check(host());
  add_count(command, "--target-dev-offset", flags->target_offset, "Added to rank 1's GPU", 0, 1023);
  command.add_flag("--xgmi-multiprocess", flags->multiprocess, "Ranks are started apart");
  if (!is_python) command.add_flag("--xgmi-single-process", flags->single_process, "As --local");
  tool.ignore("--num-streams= --num-events=");
  command.get_option("--op-type")->description(is_python ? "[read]" : "[write]");
  command.get_option("--backend")->transform([](const std::string& name) {
    if (name != "fabric") return name;
    throw refusal("--backend fabric", "It is AMD's UALink. Use rdma, or xgmi for CUDA IPC.");
  });

  command.callback([&tool, is_python, options, flags, complete] {
    const bool is_one_process =
        is_python ? options->backend == "cuda-ipc" && !flags->multiprocess : flags->single_process;
    choose_gpus(*flags, is_one_process, *options, tool);
    if (options->sweep_sizes) options->sweep_batches = false;
    if (!options->batch_transfer) options->contiguous = true;
    if (!is_python && !options->pair.rank && !find_launch()) options->pair.rank = 0;
    complete();
    (is_python ? set_python_table : set_bench_engine_table)(tool, *options);
    tool.run([options](Report& report) { bench_xfer(*options, report); }, !options->is_local_peer);
  });
}

}  // namespace

void add_mori_tools(CLI::App& compat, std::span<char*> arguments, Invocation& invocation) {
  for (const bool is_python : {false, true})
    add_mori_tool(compat, is_python, arguments, invocation);
}

}  // namespace gpuwire::detail
