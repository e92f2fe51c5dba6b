#include "gpuwire/recorder.h"

#include <mutex>
#include <variant>

#include "base/thread.h"
#include "record/old_files.h"
#include "record/pcap_writer.h"

namespace gpuwire {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

constexpr std::uint32_t kSlots = 1024;
/// The longest that a record stays in memory when few come, and so the most that SIGKILL loses.
constexpr Duration kFlushInterval = 100ms;
/// How often it looks whether the file is still there.
constexpr Duration kCheckInterval = 250ms;

WriteMethod method_for(const RecorderOptions& options) {
  if (options.format == RecordFormat::raw || options.method == WriteMethod::buffered)
    return options.method;
  if (options.method != WriteMethod::cufile) return WriteMethod::direct;
  throw Error(Layer::config, "cuFile cannot write pcap, whose headers lie between the packets",
              "Record raw batches, or use the method direct.");
}

}  // namespace

class Recorder::Parts : public detail::ProcessStamp {
 public:
  using Item = std::variant<std::monostate, Burst, Batch>;

  Parts(const std::string& path, const RecorderOptions& options)
      : asked_method(method_for(options)),
        old_file(options.overwrite ? "" : keep_old_file(path)),
        out_(path, asked_method, diagnostics_),
        slots_(kSlots) {
    if (options.format == RecordFormat::pcap) pcap_.emplace(out_);
    for (std::uint32_t slot = 0; slot < kSlots; ++slot) free_.push(slot);
    thread_ = start_thread("gw-record", {}, [this] { run(); });
  }
  Parts(const Parts&) = delete;
  Parts& operator=(const Parts&) = delete;
  ~Parts() { close(); }

  bool submit(Item item, std::size_t records, Duration timeout) {
    const bool fits = !pcap_ || std::holds_alternative<Burst>(item);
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
      out_.file().stop_waiting();
      queued_.close();
      thread_.join();
      out_.close();
      closed_ = true;
    });
  }

  RecordCounters counters() const {
    const std::uint64_t records = out_.records();
    return {records, out_.bytes(),
            refused_.get() + (closed_ || out_.failed() ? accepted_.get() - records : 0)};
  }
  std::string_view method() { return out_.file().method(); }
  std::optional<Error> error() const { return diagnostics_.error(); }

  const WriteMethod asked_method;
  const std::string old_file;

 private:
  bool failed() const { return failed_ || out_.failed(); }

  void run() {
    for (TimePoint flush_at = kNever; !queued_.ended();) {
      check_file();
      if (const auto slot = queued_.pop(std::min(flush_at, next_check_))) {
        write(slots_[*slot]);
        slots_[*slot] = {};
        free_.push(*slot);
        flush_at = std::min(flush_at, deadline_after(kFlushInterval));
      }
      if (Clock::now() < flush_at || !queued_.empty()) continue;
      out_.flush();
      flush_at = kNever;
    }
  }

  void check_file() {
    if (Clock::now() < next_check_) return;
    next_check_ = deadline_after(kCheckInterval);
    try {
      out_.file().check();
    } catch (const Error& error) {
      diagnostics_.fail(error);
      failed_ = true;
    }
  }

  void write(const Item& item) {
    if (failed()) return;
    try {
      if (const auto* burst = std::get_if<Burst>(&item)) write_burst(*burst);
      if (const auto* batch = std::get_if<Batch>(&item)) write_batch(*batch);
    } catch (const std::exception& exception) {
      diagnostics_.fail(as_error(exception));
      failed_ = true;
    }
  }

  void write_batch(const Batch& batch) {
    const std::size_t size = batch.size_bytes();
    if (batch.memory() == MemoryKind::device) {
      const GpuScope scope(cuda::find_allocation(batch.data()).value().device);
      std::byte first{};
      if (out_.file().takes_device_memory())
        batch.copy_data({&first, 1});  // Waits for its kernels.
      if (out_.write_device_record({batch.data(), size})) return;
      out_.pin();
    }
    for (std::size_t done = 0; done < size;) {
      std::span<std::byte> room = out_.room();
      room = room.first(std::min(room.size(), size - done));
      batch.copy_data(room, done);
      out_.advance(room.size());
      done += room.size();
    }
    out_.end_record();
  }

  /// Where the host can read a segment's first packet. The others follow as they do in the burst.
  const std::byte* fetch(const Burst& burst, std::size_t segment) {
    const std::span<const Packet> packets = burst.packets(segment);
    if (burst.memory(segment) != MemoryKind::device) return packets.front().data;
    const int gpu = *BurstAccess::pool(burst).gpu();
    const std::size_t bytes = packets.back().data + packets.back().size - packets.front().data;
    Buffer& staging = staging_[segment];
    if (staging.size() <= bytes)
      staging = Buffer(std::bit_ceil(bytes + 1), {MemoryKind::host_pinned, gpu});
    const GpuScope scope(gpu);
    GpuStream& stream = streams_[gpu];
    cuda::copy(staging.data(), packets.front().data, bytes, stream.get());
    stream.synchronize();
    return staging.data();
  }

  void write_burst(const Burst& burst) {
    std::array<const std::byte*, kMaxSegments> starts{};
    for (std::size_t segment = 0; segment < burst.segments(); ++segment)
      starts[segment] = fetch(burst, segment);
    const ChunkPool::Chunk& chunk = BurstAccess::chunk(burst);
    for (std::size_t i = 0; i < chunk.count; ++i) {
      const auto part = [&](std::size_t segment) {
        const Packet* packets = chunk.packets[segment];
        return std::span(starts[segment] + (packets[i].data - packets[0].data), packets[i].size);
      };
      joined_.clear();
      for (std::size_t s = 0; s < burst.segments() && burst.segments() > 1; ++s)
        joined_.insert(joined_.end(), part(s).begin(), part(s).end());
      const std::span<const std::byte> packet = burst.segments() > 1 ? joined_ : part(0);
      if (pcap_) {
        pcap_->write(packet, chunk.packets[0][i].framing, chunk.labels[i],
                     chunk.origins != nullptr ? &chunk.origins[i] : nullptr);
      } else {
        out_.append(packet);
        out_.end_record();
      }
    }
  }

  Diagnostics diagnostics_;
  BlockWriter out_;
  std::optional<PcapWriter> pcap_;
  std::array<Buffer, kMaxSegments> staging_;
  std::map<int, GpuStream> streams_;
  std::vector<std::byte> joined_;
  TimePoint next_check_;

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
  return parts_->old_file;
}

RecordCounters Recorder::counters() const noexcept {
  return parts_->counters();
}

std::optional<Error> Recorder::error() const {
  return parts_->is_inherited() ? detail::inherited_error() : parts_->error();
}

}  // namespace gpuwire
