// `bench record`: a recorder that is never short of data, beside plain writes to the same disk.

#include <fcntl.h>

#include "bench/common/loopback_source.h"
#include "bench/record/record.h"
#include "measure/interrupt.h"
#include "measure/preflight.h"
#include "measure/samples.h"
#include "measure/spread.h"
#include "measure/sweep.h"
#include "record/block_writer.h"
#include "run/stream_driver.h"

namespace gpuwire::detail {
namespace {

/// A file of the benchmark's own, which goes when it does.
class TemporaryFile {
 public:
  explicit TemporaryFile(const std::string& folder, const std::string& ending = "")
      : path(folder + "/gpuwire-bench-XXXXXX" + ending) {
    if (!FileDescriptor(mkstemps(path.data(), static_cast<int>(ending.size()))))
      throw write_error(folder);
  }
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile() {
    for (const std::string& each : sample_file_paths(path)) unlink(each.c_str());
  }

  std::string path;
};

double gb_per_s(std::uint64_t bytes, TimePoint start) {
  return static_cast<double>(bytes) * 1e-9 / to_seconds(Clock::now() - start);
}

/// 0 if the file system refuses these flags.
double write_plainly(const RecordBenchOptions& options, int flags) {
  const TemporaryFile file(options.folder);
  const Buffer block(BlockWriter::kBlockBytes, {});
  Random random(1);
  for (std::uint64_t& word : block.as<std::uint64_t>()) word = random.next();
  const FileDescriptor fd(open(file.path.c_str(), O_WRONLY | O_CLOEXEC | flags));
  const TimePoint start = Clock::now();
  std::uint64_t bytes = 0;
  while (bytes < options.total_bytes && !interrupted()) {
    const ssize_t written = write(fd.get(), block.data(), block.size());
    if (written < 0 && flags != 0 && (errno == EINVAL || errno == EBADF)) return 0;
    if (written < 0 && errno != EINTR) throw write_error(file.path);
    bytes += std::max<ssize_t>(written, 0);
  }
  if (fdatasync(fd.get()) != 0) throw write_error(file.path);
  return gb_per_s(bytes, start);
}

/// Returns the rate, and sets the method that was used.
double record(const RecordBenchOptions& options, const std::string& format, bool on_gpu,
              std::string& method) {
  const bool raw = format != "pcap";
  Document document =
      loopback_source(options.size, 16U << 20, on_gpu ? std::optional(options.gpu) : std::nullopt);
  if (!raw) document.config.interfaces[0].rx.reorder_configs.clear();
  Stream stream(document.config);
  const TemporaryFile file(options.folder, format == "hdf5" ? ".h5" : "");
  Recorder recorder(file.path, {!raw              ? RecordFormat::pcap
                                : format == "raw" ? RecordFormat::raw
                                                  : RecordFormat::samples,
                                options.method});

  const TimePoint start = Clock::now();
  StreamDriver driver(
      stream, document.config, document.workload,
      {.outputs = {},
       .verify_share = 0,
       .recorder = &recorder,
       .recorded = raw ? StreamDriver::Recorded::batches : StreamDriver::Recorded::bursts});
  while (recorder.counters().bytes < options.total_bytes && !interrupted() &&
         !driver.wait_until(deadline_after(1ms))) {
  }
  driver.finish();
  recorder.close();
  if (const auto error = driver.error()) throw Error(*error);
  method = recorder.method();
  return gb_per_s(recorder.counters().bytes, start);
}

}  // namespace

void bench_record(const RecordBenchOptions& options, Report& report) {
  const bool on_gpu = uses_gpu(options, report);
  report.settings.insert(report.settings.end(), {{"folder", options.folder},
                                                 {"total", options.total_bytes},
                                                 {"iters", std::uint64_t{options.iters}}});
  preflight(report, on_gpu ? std::optional(options.gpu) : std::nullopt);
  Sweep sweep(report,
              {{"format", "Format"},
               {"memory", "Memory"},
               {"method", "Method", 0, 8},
               {"sample_bytes", "Bytes"},
               {"bw_gb_per_s", "GB/s", 3, 7},
               {"limit_gb_per_s", "Plain(GB/s)", 3},
               {"ratio", "Ratio", 2}},
              options);
  sweep.run(
      [&](const std::string& format) {
        // In turns, since a disk's speed wanders.
        std::vector<double> ours, direct, buffered;
        std::string method;
        for (std::uint32_t i = 0; i < options.iters && !interrupted(); ++i) {
          direct.push_back(write_plainly(options, O_DIRECT));
          ours.push_back(record(options, format, on_gpu, method));
          buffered.push_back(write_plainly(options, 0));
          sweep.samples.add({{"format", format},
                             {"bw_gb_per_s", ours.back()},
                             {"direct_gb_per_s", direct.back()},
                             {"buffered_gb_per_s", buffered.back()}});
        }
        if (interrupted()) return;
        const double limit = std::max(median(direct), median(buffered));
        sweep.add({{"format", format},
                   {"memory", on_gpu ? "device" : "host"},
                   {"method", method},
                   {"sample_bytes", std::uint64_t{options.size}},
                   {"bw_gb_per_s", median(ours)},
                   {"limit_gb_per_s", limit},
                   {"ratio", median(ours) / limit}},
                  {describe_rate(median(ours), ours)});
      },
      options.formats);
}

}  // namespace gpuwire::detail
