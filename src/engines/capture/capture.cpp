#include "engines/capture/capture.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <pcap/pcap.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <vector>

#include "base/posix.h"

namespace gpuwire::detail {
namespace {

using Decoder = PacketView (*)(const std::byte* data, std::uint32_t size);

PacketView decode_ethernet(const std::byte* data, std::uint32_t size) {
  return view_of_frame(data, size, parse_ethernet(data, size));
}

template <std::uint32_t kTypeAt, std::uint32_t kHeaderBytes>
PacketView decode_cooked(const std::byte* data, std::uint32_t size) {
  return view_of_datagram(data, size, parse_tagged(data, size, kTypeAt, kHeaderBytes));
}

/// BSD loopback's family field differs between systems, so the IP version decides here too.
template <std::uint32_t kHeaderBytes>
PacketView decode_ip(const std::byte* data, std::uint32_t size) {
  const bool ipv6 = size > kHeaderBytes && load8(data + kHeaderBytes) >> 4 == 6;
  return view_of_datagram(data, size,
                          parse_network(data, size, ipv6 ? kEtherIpv6 : kEtherIpv4, kHeaderBytes));
}

Decoder decoder_for(int link_type) {
  switch (link_type) {
    case DLT_EN10MB:
      return decode_ethernet;
    case DLT_LINUX_SLL:
      return decode_cooked<14, 16>;
    case DLT_LINUX_SLL2:
      return decode_cooked<0, 20>;
    case DLT_RAW:
    case DLT_IPV4:
    case DLT_IPV6:
      return decode_ip<0>;
    case DLT_NULL:
    case DLT_LOOP:
      return decode_ip<4>;
    default:
      return nullptr;
  }
}

class CaptureEngine final : public RxEngine {
 public:
  explicit CaptureEngine(const std::string& path)
      : name_(path == "-" ? "standard input" : path),
        file_(path == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                          : open(path.c_str(), O_RDONLY | O_CLOEXEC)),
        read_ahead_(std::size_t{256} << 10) {
    FILE* stream = file_ ? fopencookie(this, "r", {read_some, nullptr, nullptr, nullptr}) : nullptr;
    if (stream == nullptr) {
      throw Error(Layer::input, fmt::format("cannot open {}: {}", name_, describe_errno()),
                  "Check the capture's path.");
    }
    setvbuf(stream, read_ahead_.data(), _IOFBF, read_ahead_.size());
    std::array<char, PCAP_ERRBUF_SIZE> reason{};
    pcap_.reset(pcap_fopen_offline_with_tstamp_precision(stream, PCAP_TSTAMP_PRECISION_NANO,
                                                         reason.data()));
    if (!pcap_) {
      fclose(stream);
      throw Error(Layer::input,
                  fmt::format("cannot read {} as a capture: {}", name_, reason.data()),
                  "Give a pcap or pcapng file, decompressed.");
    }
    const int link_type = pcap_datalink(pcap_.get());
    decode_ = decoder_for(link_type);
    if (decode_ == nullptr) {
      throw Error(Layer::input,
                  fmt::format("{} has link type {}", name_,
                              pcap_datalink_val_to_description_or_dlt(link_type)),
                  "Capture as Ethernet, Linux cooked, raw IP or BSD loopback.");
    }
  }

  Traits traits() const override {
    return {.lossless = true, .recorded = true, .time_source = TimeSource::capture};
  }

  Received receive(const Landing& /*landing*/, TimePoint /*deadline*/) override {
    pcap_pkthdr* record = nullptr;
    const u_char* bytes = nullptr;
    const int status = pcap_next_ex(pcap_.get(), &record, &bytes);
    if (status == 1) {
      ++packets_;
      view_ = decode_(reinterpret_cast<const std::byte*>(bytes), record->caplen);
      view_.time_ns = to_ns(record->ts.tv_sec, record->ts.tv_usec);  // Nanoseconds, as asked for.
      view_.time_source = TimeSource::capture;
      if (record->caplen < record->len && !view_.whole) {
        ++cut_short_;
        // With no UDP length to give it away, a cut frame would pass for a short one.
        if (!view_.key.has_ports) view_.packet.framing = Framing::damaged;
      }
      return {{&view_, 1}};
    }
    if (status != PCAP_ERROR_BREAK && !interrupted_) {
      if (feof(pcap_file(pcap_.get())) == 0) {
        throw Error(Layer::input,
                    fmt::format("cannot read {} past packet {}: {}", name_, packets_,
                                pcap_geterr(pcap_.get())),
                    "The packets before that were used. Repair or convert the file with editcap.");
      }
      ends_mid_packet_ = true;
    }
    return {.packets = {}, .drained = true, .ended = true};
  }

  void interrupt() override { interrupted_ = true; }

  void close(Notes& notes) override {
    if (ends_mid_packet_) {
      notes.warn(
          fmt::format("{} is truncated: it ends in the middle of a packet, after {} whole ones",
                      name_, packets_));
    } else if (packets_ == 0) {
      notes.warn(name_ + " holds no packets");
    }
    if (cut_short_ != 0) {
      notes.warn(
          fmt::format("{} has {} packets that its snapshot length cut short; capture with -s 0",
                      name_, cut_short_));
    }
  }

 private:
  /// A plain read of a pipe could block for good, and the stream could not stop.
  static ssize_t read_some(void* cookie, char* to, std::size_t size) {
    const auto& self = *static_cast<CaptureEngine*>(cookie);
    while (!self.interrupted_) {
      if (await(self.file_.get(), POLLIN, deadline_after(20ms)) == 0) continue;
      const ssize_t got = read(self.file_.get(), to, size);
      if (got >= 0 || (errno != EINTR && errno != EAGAIN)) return got;
    }
    return 0;
  }

  std::string name_;
  FileDescriptor file_;
  std::vector<char> read_ahead_;
  std::atomic<bool> interrupted_{false};
  std::unique_ptr<pcap_t, void (*)(pcap_t*)> pcap_{nullptr, pcap_close};
  Decoder decode_ = nullptr;
  PacketView view_;
  std::uint64_t packets_ = 0;
  std::uint64_t cut_short_ = 0;
  bool ends_mid_packet_ = false;
};

class CaptureLink final : public NetworkLink {
 public:
  explicit CaptureLink(const std::string& path) : engine_(open_capture(path)) {}
  std::unique_ptr<RxEngine> add_source(const Source& /*source*/) override {
    return std::move(engine_);
  }
  std::unique_ptr<TxEngine> add_sink(const Sink& /*sink*/) override {
    throw Error(Layer::config, "a stream that reads a capture cannot send", "Make another stream.");
  }

 private:
  std::unique_ptr<RxEngine> engine_;
};

}  // namespace

std::unique_ptr<NetworkLink> open_capture_link(const std::string& path) {
  return std::make_unique<CaptureLink>(path);
}

std::unique_ptr<RxEngine> open_capture(const std::string& path) {
  return std::make_unique<CaptureEngine>(path);
}

}  // namespace gpuwire::detail
