// The sinks whose packets the CPU makes.

#include "record/pcap_writer.h"
#include "send/burst_writer.h"
#include "send/packet_sink.h"

namespace gpuwire::detail {
namespace {

class HostSink : public PacketSink {
 public:
  using PacketSink::PacketSink;
  std::uint64_t clipped(bool /*waits*/) override { return clipped_; }

 protected:
  std::byte* fill(const OutgoingPacket& packet, std::byte* to) {
    if (packet.sample_bytes == 0) return to;
    const Encoding& encoding = source_.encoding;
    std::byte* const samples = to + packet.header_bytes;
    clipped_ +=
        encode_on_cpu(encoding, source_.values + packet.first_value * encoding.element_bytes,
                      packet.sample_bytes, samples);
    std::fill_n(samples + packet.sample_bytes, source_.trailer_bytes, std::byte{0});
    return to;
  }

 private:
  std::uint64_t clipped_ = 0;
};

class CpuSink final : public HostSink {
 public:
  CpuSink(const ArraySource& source, const StreamQueue& queue, const std::function<void()>& on_wait)
      : HostSink(source), writer_(*queue.stream, queue.interface, queue.queue, [on_wait] {
          on_wait();
          return false;
        }) {}

  std::byte* add(const OutgoingPacket& packet) override {
    if (writer_.is_full()) submit();
    std::byte* const to = writer_.add(size_of(packet));
    if (to == nullptr) throw queue_has_stopped();
    if (packet.time_ns != 0) {
      BurstAccess::chunk(writer_.burst()).keeps_gaps = true;
      writer_.burst().set_time(writer_.size() - 1, UtcTime(Duration(packet.time_ns)));
    }
    return fill(packet, to);
  }
  void submit() override {
    if (writer_.size() != 0 && !writer_.queue().send(writer_.take())) throw queue_has_stopped();
  }

 private:
  BurstWriter writer_;
};

class CaptureSink final : public HostSink {
 public:
  CaptureSink(const ArraySource& source, PcapWriter& file, std::function<void()> on_wait)
      : HostSink(source), file_(file), on_wait_(std::move(on_wait)) {}

  std::byte* add(const OutgoingPacket& packet) override {
    submit();
    if (++packets_ % 256 == 0) on_wait_();
    frame_.resize(size_of(packet));
    time_ns_ = packet.time_ns;
    return fill(packet, frame_.data());
  }
  void submit() override {
    if (time_ns_) file_.write(frame_, Framing::ethernet, {.time_ns = *time_ns_}, nullptr);
    time_ns_.reset();
  }

 private:
  PcapWriter& file_;
  std::function<void()> on_wait_;
  std::vector<std::byte> frame_;
  std::optional<std::int64_t> time_ns_;  ///< Set while `frame_` waits to be written.
  std::uint64_t packets_ = 0;
};

}  // namespace

std::unique_ptr<PacketSink> make_cpu_sink(const ArraySource& source, const StreamQueue& queue,
                                          const std::function<void()>& on_wait) {
  return std::make_unique<CpuSink>(source, queue, on_wait);
}

std::unique_ptr<PacketSink> make_capture_sink(const ArraySource& source, PcapWriter& file,
                                              const std::function<void()>& on_wait) {
  return std::make_unique<CaptureSink>(source, file, on_wait);
}

}  // namespace gpuwire::detail
