#include "run/run_outputs.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "measure/overwriting.h"

namespace gpuwire::detail {
namespace {

std::string path_for(const std::string& output, std::string stage) {
  std::replace(stage.begin(), stage.end(), '/', '_');
  return path_with_part(output, stage);
}

void check_format(const std::string& path, const ReorderConfig& stage, Report& report) {
  const std::optional<DataTypes>& types = stage.data_types;
  if (types && types->output_type == SampleType::bf16 && SampleFile::is_npy(path))
    report.warn(path + " holds bf16 bit patterns as uint16, since NumPy has no such type");
  if (!SampleFile::is_sigmf(path)) return;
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

RunOutputs::RunOutputs(const RunOptions& options, const Config& running, Report& report)
    : is_repeatable_(options.is_repeatable()) {
  if (options.output.empty()) return;
  std::vector<const ReorderConfig*> stages;
  for (const InterfaceConfig& interface : running.interfaces) {
    for (const ReorderConfig& stage : interface.rx.reorder_configs) stages.push_back(&stage);
  }
  if (stages.empty()) {
    throw Error(Layer::config, "--output writes reordered samples, and no reorder stage is running",
                "Add one under rx.reorder_configs, or leave --output out.");
  }
  const bool is_shared = stages.size() == 1 || options.output == "/dev/null";
  if (!is_shared && is_pipe_or_device(options.output)) {
    throw Error(Layer::config,
                fmt::format("--output {} is a pipe or a device, and there are {} reorder stages",
                            options.output, stages.size()),
                "Name a regular file. Each stage then gets one of its own.");
  }
  std::vector<std::string> taken{options.config.path, path_of_input(options.stream.pcap),
                                 path_of_input(options.replay.path), options.record};
  for (const ReorderConfig* stage : stages) {
    const std::string path = is_shared ? options.output : path_for(options.output, stage->name);
    for (const std::string& written : sample_file_paths(path)) {
      if (std::any_of(taken.begin(), taken.end(),
                      [&](auto& other) { return is_same_file(written, other); })) {
        throw Error(Layer::config, "--output would overwrite " + written + ", which this run uses",
                    "Choose another name.");
      }
      taken.push_back(written);
    }
    if (is_repeatable_) require_replaceable(path);
    check_format(path, *stage, report);
    files_.try_emplace(stage->name, path, *stage, is_repeatable_);
  }
}

std::map<std::string, SampleFiles*> RunOutputs::by_stage() {
  std::map<std::string, SampleFiles*> files;
  for (auto& [stage, entry] : files_) files[stage] = &entry;
  return files;
}

void RunOutputs::close(Report& report) {
  if (files_.empty()) return;
  std::uint64_t written = 0;
  std::uint64_t unwritten = 0;
  for (auto& [stage, entry] : files_) {
    for (SampleFile& file : entry.all()) {
      close(file, report);
      written += file.written_bytes();
      unwritten += file.unwritten_bytes();
    }
  }
  report.extras.insert(report.extras.end(),
                       {{"output/bytes", written}, {"output/unwritten_bytes", unwritten}});
}

void RunOutputs::close(SampleFile& file, Report& report) const {
  const std::string& path = file.path();
  std::error_code ignored;
  if (file.is_empty() && !is_pipe_or_device(path) && std::filesystem::exists(path, ignored))
    return report.warn("there were no samples, so " + path + " is left as it was");
  try {
    if (!report.error()) {
      // The files beside the samples may be all that is left of a live run.
      const bool keeps_old =
          !is_repeatable_ || !std::ranges::all_of(sample_file_paths(path), can_be_made_again);
      if (keeps_old && !is_pipe_or_device(path)) move_aside(path, report);
      file.commit();
      return report.print(fmt::format("Wrote {} bytes to {}", file.bytes(), path));
    }
  } catch (const Error& error) {
    report.fail(error);
  }
  if (file.is_empty() || file.is_deleted()) return;
  const std::string kept = file.keep();
  report.warn("the samples up to the error are in " + kept);
  report.print(fmt::format("Output incomplete: path={} bytes={} unwritten_bytes={}", kept,
                           file.written_bytes(), file.unwritten_bytes()));
}

}  // namespace gpuwire::detail
