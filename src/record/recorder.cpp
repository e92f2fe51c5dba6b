#include "gpuwire/recorder.h"

#include <fcntl.h>

#include <mutex>
#include <variant>

#include "base/counter.h"
#include "base/index_queue.h"
#include "base/thread.h"
#include "record/block_sink.h"
#include "record/old_files.h"
#include "record/record_file.h"
#include "record/sample_files.h"

namespace gpuwire {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

constexpr std::uint32_t kSlots = 1024;
/// The longest that a record stays in memory when few come, and so the most that SIGKILL loses.
constexpr Duration kFlushInterval = 100ms;
/// How often it looks whether the file is still there.
constexpr Duration kCheckInterval = 250ms;

bool writes_samples(const std::string& path, RecordFormat format) {
  return format == RecordFormat::samples ||
         (format == RecordFormat::automatic && (is_npy(path) || is_sigmf(path) || is_hdf5(path)));
}

}  // namespace

class Recorder::Parts : public detail::ProcessStamp {
 public:
  using Item = std::variant<std::monostate, Burst, Batch>;

  Parts(const std::string& path, const RecorderOptions& options) : slots_(kSlots) {
    sink_ = writes_samples(path, options.format) ? open_samples(path, options)
                                                 : open_blocks(path, options);
    for (std::uint32_t slot = 0; slot < kSlots; ++slot) free_.push(slot);
    thread_ = start_thread("gw-record", {}, [this] { run(); });
  }
  Parts(const Parts&) = delete;
  Parts& operator=(const Parts&) = delete;
  ~Parts() { close(); }

  bool submit(Item item, std::size_t records, Duration timeout) {
    const bool fits =
        std::holds_alternative<Burst>(item) ? sink_->takes_bursts() : sink_->takes_batches();
    const auto slot =
        fits && !failed() && !queued_.closed() ? free_.pop(deadline_after(timeout)) : std::nullopt;
    (slot ? accepted_ : refused_).add(records);
    if (!slot) return false;
    slots_[*slot] = std::move(item);
    queued_.push(*slot);
    return true;
  }

  void close() {
    std::call_once(closing_, [&] {
      sink_->stop_waiting();
      queued_.close();
      thread_.join();
      diagnostics_.guard([&] {
        sink_->close(failed());
        sync_last_complete();
      });
      closed_ = true;
    });
  }

  RecordCounters counters() const {
    const std::uint64_t records = sink_->records();
    return {records, sink_->bytes(),
            refused_.get() + (closed_ || sink_->has_failed() ? accepted_.get() - records : 0)};
  }
  std::string_view method() const { return sink_->method(); }
  std::optional<Error> error() const { return diagnostics_.error(); }
  const std::string& old_file() const { return has_old_file_ ? old_file_ : no_file_; }

 private:
  std::unique_ptr<Sink> open_samples(const std::string& path, const RecorderOptions& options) {
    SampleFiles::Options files{.rotation = options.rotation};
    if (!options.overwrite)
      files.make_room = [this](const std::string& taken) {
        note_old_file(keep_old_sample_files(taken));
      };
    files.on_complete = [this](const std::string& done, std::uint64_t /*bytes*/) {
      last_complete_ = done;
    };
    return std::make_unique<SampleFiles>(path, files);
  }

  std::unique_ptr<Sink> open_blocks(const std::string& path, const RecorderOptions& options) {
    check_write_method(options);
    if (options.rotation.is_set())
      throw Error(Layer::config, "only files of samples rotate, and " + path + " is not one",
                  "Use the format samples.");
    if (!options.overwrite) note_old_file(keep_old_file(path));
    return make_block_sink(path, options, diagnostics_);
  }

  /// Waiting for the disk at each rotation would hold the stream up.
  void sync_last_complete() const {
    if (last_complete_.empty() || is_pipe_or_device(last_complete_)) return;
    const FileDescriptor file(open(last_complete_.c_str(), O_RDONLY | O_CLOEXEC));
    if (!file || fdatasync(file.get()) != 0) throw write_error(last_complete_);
  }

  void note_old_file(const std::string& path) {
    if (has_old_file_ || path.empty()) return;
    old_file_ = path;
    has_old_file_ = true;
  }

  bool failed() const { return failed_ || sink_->has_failed(); }

  template <class Step>
  void attempt(const Step& step) {
    if (failed()) return;
    try {
      step();
    } catch (const std::exception& exception) {
      diagnostics_.fail(as_error(exception));
      failed_ = true;
    }
  }

  void run() {
    TimePoint check_at;
    for (TimePoint flush_at = kNever; !queued_.ended();) {
      if (Clock::now() >= check_at) {
        check_at = deadline_after(kCheckInterval);
        attempt([&] { sink_->check(); });
      }
      if (const auto slot = queued_.pop(std::min(flush_at, check_at))) {
        attempt([&] {
          if (const auto* burst = std::get_if<Burst>(&slots_[*slot])) sink_->write(*burst);
          if (const auto* batch = std::get_if<Batch>(&slots_[*slot])) sink_->write(*batch);
        });
        slots_[*slot] = {};
        free_.push(*slot);
        flush_at = std::min(flush_at, deadline_after(kFlushInterval));
      }
      if (Clock::now() < flush_at || !queued_.empty()) continue;
      attempt([&] { sink_->flush(); });
      flush_at = kNever;
    }
  }

  Diagnostics diagnostics_;
  std::string last_complete_;
  std::string old_file_;
  const std::string no_file_;
  std::atomic<bool> has_old_file_{false};
  std::unique_ptr<Sink> sink_;

  std::vector<Item> slots_;
  IndexQueue free_{kSlots};
  IndexQueue queued_{kSlots};
  SharedCounter accepted_;
  SharedCounter refused_;
  std::atomic<bool> failed_{false};
  std::atomic<bool> closed_{false};
  std::once_flag closing_;
  std::jthread thread_;
};

Recorder::Recorder(const std::string& path, const RecorderOptions& options)
    : parts_(std::make_unique<Parts>(path, options)) {}

Recorder::Recorder(Recorder&&) noexcept = default;

Recorder& Recorder::operator=(Recorder&& other) noexcept {
  detail::abandon_if_inherited(parts_);
  parts_ = std::move(other.parts_);
  return *this;
}

Recorder::~Recorder() {
  detail::abandon_if_inherited(parts_);
}

bool Recorder::write(Burst burst, std::chrono::nanoseconds timeout) noexcept {
  const std::size_t packets = burst.size();
  return !parts_->is_inherited() && parts_->submit(std::move(burst), packets, timeout);
}

bool Recorder::write(Batch batch, std::chrono::nanoseconds timeout) noexcept {
  return !parts_->is_inherited() && parts_->submit(std::move(batch), 1, timeout);
}

void Recorder::close() {
  parts_->require_own_process();
  parts_->close();
  if (const auto failure = error()) throw Error(*failure);
}

std::string_view Recorder::method() const noexcept {
  return parts_->method();
}

const std::string& Recorder::old_file() const noexcept {
  return parts_->old_file();
}

RecordCounters Recorder::counters() const noexcept {
  return parts_->counters();
}

std::optional<Error> Recorder::error() const {
  return parts_->is_inherited() ? detail::inherited_error() : parts_->error();
}

}  // namespace gpuwire
