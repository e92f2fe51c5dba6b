#pragma once

#include <array>
#include <memory>
#include <span>

#include "protocols/datagram.h"
#include "protocols/held_packets.h"
#include "protocols/rejections.h"
#include "protocols/stream_format.h"

namespace gpuwire::detail {

/// What takes a protocol's arrivals.
class ArrivalSink {
 public:
  virtual ~ArrivalSink() = default;
  virtual void admit(std::span<const Arrival> arrivals) = 0;
  /// The sender has started again, and the arrivals that follow do not continue those before.
  virtual void restart() = 0;
};

/// Turns the packets of one stage into arrivals, in order. Each protocol has a function that parses
/// one header and keeps no state, and one of these for what carries over from packet to packet.
class Protocol {
 public:
  struct Context {
    const ReorderConfig& config;
    StreamFormat& format;  ///< It may complete this, until it hands on its first arrival.
    HeldPackets& held;
    Rejections& rejections;
    ArrivalSink& sink;
  };

  Protocol(const Protocol&) = delete;
  Protocol& operator=(const Protocol&) = delete;
  virtual ~Protocol() = default;

  /// How much of a datagram's `header` it may read.
  virtual std::uint32_t header_bytes() const = 0;
  virtual void read(std::span<const Datagram> datagrams) = 0;

  /// Whether it holds the first packets, to learn something from those that follow.
  virtual bool is_starting() const { return false; }
  /// Stops waiting for those.
  virtual void start_now() {}
  /// At the end of the stream: accounts for every packet that it holds.
  virtual void finish() { start_now(); }

  virtual std::optional<std::int64_t> utc_ns(Int128 index, Int128 base) const {
    return format_.time.utc_ns(index, base);
  }
  /// What the user should know, besides the rejections.
  virtual std::vector<std::string> warnings() const { return {}; }

 protected:
  explicit Protocol(const Context& context)
      : format_(context.format),
        held_(context.held),
        trailer_bytes_(context.config.trailer_bytes),
        rejections_(context.rejections),
        sink_(context.sink) {}

  /// Calls read_one() for each whole packet, and then hands the arrivals on.
  template <class ReadOne>
  void read_each(std::span<const Datagram> datagrams, ReadOne read_one) {
    for (const Datagram& datagram : datagrams) {
      if (datagram.data != nullptr) {
        read_one(datagram);
      } else {
        reject(kDamagedPacket);
      }
    }
    flush();
  }

  /// An arrival to fill in. It is built where it is handed on from, since copying a struct that was
  /// just written waits for every earlier store.
  Arrival& add(const Datagram& datagram, std::uint32_t offset, std::uint32_t bytes) {
    return add({.samples = datagram.data + offset,
                .bytes = bytes,
                .arrival_ns = datagram.arrival_ns,
                .kept_header = datagram.kept_header});
  }
  Arrival& add(const Arrival& arrival) {
    if (count_ == arrivals_.size()) flush();
    return arrivals_[count_++] = arrival;
  }
  /// Takes back the last arrival, and holds it instead. False, leaving it, if there is no room.
  bool hold_last(HeldPackets::List& list) {
    if (!held_.add(list, arrivals_[count_ - 1])) return false;
    drop_last();
    return true;
  }
  void drop_last() { --count_; }
  void flush() { sink_.admit(std::span(arrivals_).first(std::exchange(count_, 0))); }
  void restart() {
    flush();
    sink_.restart();
  }
  void reject(const RejectReason& reason, std::uint64_t first = 0, std::uint64_t second = 0) {
    rejections_.add(reason, first, second);
  }

  StreamFormat& format_;
  HeldPackets& held_;
  const std::uint32_t trailer_bytes_;

 private:
  Rejections& rejections_;
  ArrivalSink& sink_;
  std::array<Arrival, 64> arrivals_{};
  std::size_t count_ = 0;
};

/// `num_bufs` is that of the stage's output region, for cyclic_sequence.
std::unique_ptr<Protocol> make_protocol(const Protocol::Context& context, std::uint64_t num_bufs);

/// The size for a slot, given those of a stream's first packets: the longest that comes twice, or
/// else the longest.
std::uint32_t usual_size(std::span<const std::uint32_t> sizes);

}  // namespace gpuwire::detail
