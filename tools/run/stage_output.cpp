#include "run/stage_output.h"

#include <fmt/core.h>

#include "measure/overwriting.h"

namespace gpuwire::detail {

StageOutput::StageOutput(const OutputOptions& options, const StreamFormat& expected,
                         bool is_repeatable)
    : options_(options),
      is_repeatable_(is_repeatable),
      files_(options.path, {expected, is_repeatable, options.rotation,
                            [this](const std::string& path) { make_room(path); },
                            [this](const std::string& path, std::uint64_t bytes) {
                              note_complete(path, bytes);
                            }}) {}

void StageOutput::make_room(const std::string& path) {
  // The files beside the samples may be all that is left of a live run.
  if (is_repeatable_ && std::ranges::all_of(sample_file_paths(path), can_be_made_again)) return;
  if (const std::string moved = move_aside(path); !moved.empty()) moves_.handler()(moved);
}

void StageOutput::note_complete(const std::string& path, std::uint64_t bytes) {
  if (is_repeatable_ && is_hdf5(path)) mark_as_made_from_capture(path);
  if (complete_files_++ == 0) first_path_ = path;
  if (!options_.rotation.is_set() || complete_files_ == 1)
    return lines_.push_back(fmt::format("Wrote {} bytes to {}", bytes, path));
  lines_ = {fmt::format("Wrote {} bytes to {} files, from {} to {}", files_.bytes(),
                        complete_files_, first_path_, path)};
}

void StageOutput::report_moves(Report& report) {
  for (const std::string& moved : moves_.take()) report.warn(moved);
}

void StageOutput::close(Report& report) {
  try {
    files_.close(report.error().has_value());
  } catch (const Error& error) {
    report.fail(error);
  }
  report_moves(report);
  for (const std::string& line : lines_) report.print(line);
  if (files_.has_left_old_file())
    report.warn("there were no samples, so " + options_.path + " is left as it was");
  if (files_.incomplete_path().empty()) return;
  report.warn("the samples up to the error are in " + files_.incomplete_path());
  report.print(fmt::format("Output incomplete: path={} bytes={} unwritten_bytes={}",
                           files_.incomplete_path(), files_.bytes(), files_.unwritten_bytes()));
}

}  // namespace gpuwire::detail
