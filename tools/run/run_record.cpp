#include "run/run_record.h"

#include <fmt/core.h>

#include <filesystem>

#include "measure/overwriting.h"

namespace gpuwire::detail {

StreamDriver::Recorded choose_recorded(const RunOptions& options, const Config& running) {
  std::size_t queues = 0;
  std::size_t stages = 0;
  for (const InterfaceConfig& interface : running.interfaces) {
    queues += interface.rx.queues.size();
    stages += interface.rx.reorder_configs.size();
  }
  if (queues == 0) {
    throw Error(Layer::config, "--record writes what is received, and no receive queue is running",
                "Add one, or leave --record out.");
  }
  if (options.recorder.format == RecordFormat::pcap) return StreamDriver::Recorded::tap;
  if (stages > 1) {
    throw Error(Layer::config, "--record-format raw takes one reorder stage, and there are several",
                "Use --output, which writes a file for each.");
  }
  return stages == 1 ? StreamDriver::Recorded::batches : StreamDriver::Recorded::bursts;
}

Recording::Recording(const RunOptions& options) : options_(options) {
  if (options.is_repeatable()) require_replaceable(options.record);
  std::error_code absent;
  if (!is_pipe_or_device(options.record) && std::filesystem::exists(options.record, absent))
    replacement_.emplace(options.record);
  recorder_.emplace(replacement_ ? replacement_->partial_path() : options.record, options.recorder);
}

void Recording::replace_old_file_if_started(Report& report) {
  if (!replacement_ || recorder_->counters().records == 0) return;
  try {
    const std::string moved = options_.is_repeatable() ? "" : move_aside(options_.record);
    if (!moved.empty()) report.warn(moved);
    replacement_->commit();
  } catch (const Error&) {
    replacement_->keep();
    throw;
  }
  replacement_.reset();
}

void Recording::conclude(Stream& stream, StreamDriver::Recorded recorded, Report& report) {
  Recorder& recorder = *recorder_;
  try {
    recorder.close();
  } catch (const Error& error) {
    report.fail(error);
  }
  if (!replacement_ || !replacement_->is_deleted()) replace_old_file_if_started(report);
  if (!replacement_ && options_.is_repeatable() && !is_pipe_or_device(options_.record))
    mark_as_made_from_capture(options_.record);
  if (replacement_ && recorder.counters().records == 0)
    report.warn("nothing was recorded, so " + options_.record + " is left as it was");
  const RecordCounters seen = recorder.counters();
  std::uint64_t no_buffer = 0;
  for (const InterfaceConfig& interface : stream.config().interfaces) {
    if (recorded != StreamDriver::Recorded::tap || interface.rx.queues.empty()) continue;
    for (const auto& [reason, count] : stream.tap(interface.name).counters().dropped)
      no_buffer += count;
  }
  const std::string unit = recorded == StreamDriver::Recorded::batches ? "batches" : "packets";
  const std::string format = options_.recorder.format == RecordFormat::pcap ? "pcap" : "raw";
  report.print(
      fmt::format("Record {}: format={} method={} {}={} bytes={} dropped_slow_disk={} "
                  "dropped_unwritten={}",
                  recorder.error() ? "incomplete" : "complete", format, recorder.method(), unit,
                  seen.records, seen.bytes, no_buffer, seen.unwritten));
  report.extras.insert(report.extras.end(), {{"record/path", options_.record},
                                             {"record/format", format},
                                             {"record/method", std::string(recorder.method())},
                                             {"record/" + unit, seen.records},
                                             {"record/bytes", seen.bytes},
                                             {"record/dropped/slow_disk", no_buffer},
                                             {"record/dropped/unwritten", seen.unwritten}});
  if (no_buffer != 0)
    report.warn(fmt::format(
        "the disk fell behind, so the recording lacks {} of the packets received", no_buffer));
}

}  // namespace gpuwire::detail
