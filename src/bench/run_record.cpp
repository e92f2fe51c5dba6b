#include "bench/run_record.h"

#include <fmt/core.h>

namespace gpuwire::detail {

Exercise::Recorded choose_recorded(const RunOptions& options, const Config& running) {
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
  if (options.recorder.format == RecordFormat::pcap) return Exercise::Recorded::tap;
  if (stages > 1) {
    throw Error(Layer::config, "--record-format raw takes one reorder stage, and there are several",
                "Use --output, which writes a file for each.");
  }
  return stages == 1 ? Exercise::Recorded::batches : Exercise::Recorded::bursts;
}

void conclude_recording(const RunOptions& options, Stream& stream, Recorder& recorder,
                        Exercise::Recorded recorded, Report& report) {
  try {
    recorder.close();
  } catch (const Error& error) {
    report.fail(error);
  }
  const RecordCounters seen = recorder.counters();
  std::uint64_t no_buffer = 0;
  for (const InterfaceConfig& interface : stream.config().interfaces) {
    if (recorded != Exercise::Recorded::tap || interface.rx.queues.empty()) continue;
    for (const auto& [reason, count] : stream.tap(interface.name).counters().dropped)
      no_buffer += count;
  }
  const std::string unit = recorded == Exercise::Recorded::batches ? "batches" : "packets";
  const std::string format = options.recorder.format == RecordFormat::pcap ? "pcap" : "raw";
  report.print(fmt::format(
      "Record complete: format={} method={} {}={} bytes={} dropped_slow_disk={} "
      "dropped_unwritten={}",
      format, recorder.method(), unit, seen.records, seen.bytes, no_buffer, seen.unwritten));
  report.extras.insert(report.extras.end(), {{"record/path", options.record},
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
