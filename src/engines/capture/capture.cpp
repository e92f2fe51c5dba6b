#include "engines/capture/capture.h"

#include <fmt/core.h>
#include <pcap/pcap.h>

#include "base/thread.h"
#include "engines/capture/fragments.h"
#include "engines/capture/merged_datagrams.h"
#include "engines/capture/socket_filter.h"

namespace gpuwire::detail {
namespace {

/// BSD loopback's family field differs between systems, so the IP version decides there too.
Layers parse_ip(const std::byte* data, std::uint32_t size, std::uint32_t network) {
  const bool ipv6 = size > network && load8(data + network) >> 4 == 6;
  return parse_network(data, size, ipv6 ? kEtherIpv6 : kEtherIpv4, network);
}

/// Empty for a link type that it does not know.
std::optional<Layers> parse_record(const CaptureRecord& record) {
  constexpr int kRawInFiles = 101;  // DLT_RAW differs between systems.
  const std::byte* const data = record.bytes.data();
  const auto size = static_cast<std::uint32_t>(record.bytes.size());
  switch (record.link_type) {
    case DLT_EN10MB:
      return parse_ethernet(data, size);
    case DLT_LINUX_SLL:
      return parse_tagged(data, size, 14, 16);
    case DLT_LINUX_SLL2:
      return parse_tagged(data, size, 0, 20);
    case kRawInFiles:
    case DLT_RAW:
    case DLT_IPV4:
    case DLT_IPV6:
      return parse_ip(data, size, 0);
    case DLT_NULL:
    case DLT_LOOP:
      return parse_ip(data, size, 4);
    default:
      return std::nullopt;
  }
}

std::unique_ptr<RecordReader> read_by_content(CaptureInput& input) {
  const auto start = input.peek(4);
  const bool is_pcapng = start.size() == 4 && load_be32(start.data()) == 0x0a0d0d0a;
  return is_pcapng ? read_pcapng(input) : read_pcap(input);
}

class CaptureEngine final : public RxEngine {
 public:
  CaptureEngine(const std::string& path, Fragments fragments, const SocketFilter& filter = {})
      : input_(path), joins_(fragments == Fragments::join), filter_(filter) {
    // Wrong input is best refused before anything starts, but nothing can interrupt this wait.
    if (input_.is_ready(deadline_after(500ms))) begin();
  }

  Traits traits() const override {
    return {.lossless = true, .recorded = true, .time_source = TimeSource::capture};
  }

  Received receive(const ReceiveSpace& /*landing*/, TimePoint /*deadline*/) override {
    if (!reader_ && !ended_) begin();
    for (count_ = 0; count_ < views_.size();) {
      if (const auto ready = reassembler_.next()) {
        if (take(*ready, *parse_record(*ready))) break;
        continue;
      }
      if (count_ != 0 && (ended_ || !reader_->has_buffered_packet())) break;
      if (ended_) return conclude();
      const std::optional<CaptureRecord> record = reader_->next();
      ended_ = !record;
      if (ended_) {
        reassembler_.finish();
        continue;
      }
      ++packets_;
      if (const auto layers = parse_record(*record)) {
        if ((joins_ && reassembler_.take(*record, *layers)) || !take(*record, *layers)) continue;
        merged_.observe(views_[count_ - 1]);  // What went out in fragments was one datagram.
      } else {
        ++foreign_;
        foreign_link_ = record->link_type;
      }
    }
    return {std::span(views_).first(count_)};
  }

  void interrupt() override { input_.interrupt(); }

  void close(Diagnostics& diagnostics) override {
    const auto warn_of = [&](std::uint64_t count, const std::string& what) {
      if (count != 0) diagnostics.warn(fmt::format("{} has {} {}", input_.name(), count, what));
    };
    if (is_truncated_) {
      diagnostics.warn(
          fmt::format("{} is truncated: it ends in the middle of a packet, after {} whole ones",
                      input_.name(), packets_));
    } else if (packets_ == 0) {
      diagnostics.warn(input_.name() + " holds no packets");
    }
    if (!has_passed_ && other_port_) {
      diagnostics.warn(
          fmt::format("{} has no packets to {}, which local_addr gives. It has some to port {}",
                      input_.name(), filter_.describe(), *other_port_));
    }
    warn_of(cut_short_, "packets that its snapshot length cut short; capture with -s 0");
    warn_of(reassembler_.unjoined(),
            "IP fragments that make no whole datagram; a capture filter on ports keeps only the "
            "first of each, so filter by host");
    for (const auto& [port, bytes] : merged_.find()) {
      diagnostics.warn(fmt::format(
          "{} has datagrams to port {} that look like several of {} bytes, merged by GSO or GRO. "
          "Capture on the receiver after `ethtool -K INTERFACE gro off`, or on the sender after "
          "`ethtool -K INTERFACE gso off tx-udp-segmentation off`",
          input_.name(), port, bytes));
    }
    warn_of(foreign_, fmt::format("packets of link types such as {}, which are left out",
                                  pcap_datalink_val_to_description_or_dlt(foreign_link_)));
  }

 private:
  void begin() {
    input_.detect_gzip();
    ended_ = input_.interrupted();
    if (ended_) return;
    reader_ = read_by_content(input_);
    if (reader_->link_type && !parse_record({{}, *reader_->link_type}))
      throw wrong_link(*reader_->link_type);
  }

  Error wrong_link(int link_type) const {
    return {Layer::input,
            fmt::format("{} has link type {}", input_.name(),
                        pcap_datalink_val_to_description_or_dlt(link_type)),
            "Capture as Ethernet, Linux cooked, raw IP or BSD loopback."};
  }

  /// False if the socket would not have got it.
  bool take(const CaptureRecord& record, const Layers& layers) {
    PacketView& view = views_[count_];
    view = (record.link_type == DLT_EN10MB ? view_of_frame : view_of_datagram)(
        record.bytes.data(), static_cast<std::uint32_t>(record.bytes.size()), layers);
    if (!filter_.passes(view)) {
      if (view.key.has_ports) other_port_ = view.key.dst_port;
      return false;
    }
    has_passed_ = true;
    view.time_ns = record.time_ns;
    view.time_source = TimeSource::capture;
    if (record.is_cut && !view.whole) {
      ++cut_short_;
      // With no UDP length to give it away, a cut frame would pass for a short one.
      if (!view.key.has_ports) view.packet.framing = Framing::damaged;
    }
    ++count_;
    return true;
  }

  Received conclude() {
    if (!input_.interrupted()) {
      if (reader_->end == RecordReader::End::damaged) {
        throw Error(Layer::input,
                    fmt::format("cannot read {} past packet {}: {}", input_.name(), packets_,
                                reader_->damage),
                    "The packets before that were used. Repair or convert the file with editcap.");
      }
      if (foreign_ != 0 && foreign_ == packets_) throw wrong_link(foreign_link_);
      is_truncated_ = reader_->end == RecordReader::End::mid_packet || input_.is_cut();
    }
    return {.packets = {}, .drained = true, .ended = true};
  }

  CaptureInput input_;
  std::unique_ptr<RecordReader> reader_;
  const bool joins_;
  const SocketFilter filter_;
  std::optional<std::uint16_t> other_port_;
  bool has_passed_ = false;
  Reassembler reassembler_;
  MergedDatagrams merged_;
  std::array<PacketView, 64> views_;
  std::size_t count_ = 0;
  std::uint64_t packets_ = 0;
  std::uint64_t cut_short_ = 0;
  std::uint64_t foreign_ = 0;
  int foreign_link_ = 0;
  bool ended_ = false;
  bool is_truncated_ = false;
};

class CaptureLink final : public NetworkLink {
 public:
  CaptureLink(const std::string& path, const InterfaceConfig& interface)
      : engine_(std::make_unique<CaptureEngine>(path, Fragments::join, SocketFilter(interface))) {}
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

std::unique_ptr<NetworkLink> open_capture_link(const std::string& path,
                                               const InterfaceConfig& interface) {
  return std::make_unique<CaptureLink>(path, interface);
}

std::unique_ptr<RxEngine> open_capture(const std::string& path, Fragments fragments) {
  return std::make_unique<CaptureEngine>(path, fragments);
}

std::jthread interrupt_when(RxEngine& capture, std::function<bool()> stops) {
  return start_thread("gw-watch", {},
                      [&capture, stops = std::move(stops)](const std::stop_token& done) {
                        while (!done.stop_requested() && !stops())
                          std::this_thread::sleep_for(10ms);
                        if (!done.stop_requested()) capture.interrupt();
                      });
}

}  // namespace gpuwire::detail
