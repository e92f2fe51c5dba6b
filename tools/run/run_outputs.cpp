#include "run/run_outputs.h"

#include <fmt/core.h>

#include <algorithm>

#include "measure/overwriting.h"
#include "record/output_file.h"
#include "record/sample_metadata.h"

namespace gpuwire::detail {
namespace {

std::string path_for(const std::string& output, std::string stage) {
  std::replace(stage.begin(), stage.end(), '/', '_');
  return path_with_part(output, stage);
}

void check_format(const std::string& path, const ReorderConfig& stage, Report& report) {
  const std::optional<DataTypes>& types = stage.data_types;
  if (types && types->output_type == SampleType::bf16 && (is_npy(path) || is_hdf5(path)))
    report.warn(path + " holds bf16 bit patterns as uint16, since NumPy has no such type");
  if (!is_sigmf(path)) return;
  if (!SampleMetadata::sigmf_type(make_format(stage))) {
    throw Error(Layer::config, "SigMF has no type for 16-bit floats",
                "Set output_type to fp32 or int16, or write a .npy file.");
  }
  if (make_format(stage).grid.cells > 1) {
    report.warn(path +
                " holds several sources or parts slot by slot, which SigMF cannot describe; " +
                path + ".meta.json has their layout");
  }
}

}  // namespace

RunOutputs::RunOutputs(const RunOptions& options, const Config& running, Report& report) {
  if (options.output.path.empty()) return;
  std::vector<const ReorderConfig*> stages;
  for (const InterfaceConfig& interface : running.interfaces) {
    for (const ReorderConfig& stage : interface.rx.reorder_configs) stages.push_back(&stage);
  }
  if (stages.empty()) {
    throw Error(Layer::config, "--output writes reordered samples, and no reorder stage is running",
                "Add one under rx.reorder_configs, or leave --output out.");
  }
  const bool is_shared = stages.size() == 1 || options.output.path == "/dev/null";
  if (!is_shared && is_pipe_or_device(options.output.path)) {
    throw Error(Layer::config,
                fmt::format("--output {} is a pipe or a device, and there are {} reorder stages",
                            options.output.path, stages.size()),
                "Name a regular file. Each stage then gets one of its own.");
  }
  std::vector<std::string> taken{options.config.path, path_of_input(options.stream.pcap),
                                 path_of_input(options.replay.path), options.record};
  for (const ReorderConfig* stage : stages) {
    const std::string path =
        is_shared ? options.output.path : path_for(options.output.path, stage->name);
    for (const std::string& written : sample_file_paths(path)) {
      if (std::any_of(taken.begin(), taken.end(),
                      [&](auto& other) { return is_same_file(written, other); })) {
        throw Error(Layer::config, "--output would overwrite " + written + ", which this run uses",
                    "Choose another name.");
      }
      taken.push_back(written);
    }
    if (options.is_repeatable() && !options.output.rotation.is_set()) require_replaceable(path);
    check_format(path, *stage, report);
    outputs_.try_emplace(stage->name, OutputOptions{path, options.output.rotation},
                         make_format(*stage), options.is_repeatable());
  }
}

std::map<std::string, SampleFiles*> RunOutputs::by_stage() {
  std::map<std::string, SampleFiles*> files;
  for (auto& [stage, entry] : outputs_) files[stage] = &entry.files();
  return files;
}

void RunOutputs::report_moves(Report& report) {
  for (auto& [stage, output] : outputs_) output.report_moves(report);
}

void RunOutputs::close(Report& report) {
  if (outputs_.empty()) return;
  std::uint64_t written = 0;
  std::uint64_t unwritten = 0;
  for (auto& [stage, output] : outputs_) {
    output.close(report);
    written += output.files().bytes();
    unwritten += output.files().unwritten_bytes();
  }
  report.extras.insert(report.extras.end(),
                       {{"output/bytes", written}, {"output/unwritten_bytes", unwritten}});
}

}  // namespace gpuwire::detail
