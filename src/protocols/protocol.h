#pragma once

#include <array>
#include <memory>
#include <span>
#include <vector>

#include "base/prefetch.h"
#include "protocols/datagram.h"
#include "protocols/held_packets.h"
#include "protocols/rejections.h"
#include "protocols/run_fields.h"
#include "protocols/stream_format.h"

namespace gpuwire::detail {

/// What takes a protocol's arrivals.
class ArrivalSink {
 public:
  virtual ~ArrivalSink() = default;
  virtual void admit(std::span<const Arrival> arrivals) = 0;
  /// Takes the run's first arrivals, for as long as they need no thought, and returns how many.
  virtual std::uint32_t admit(const ArrivalRun& run) = 0;
  /// Ends the segment. The protocol may then change the format, until its next arrival.
  virtual void restart() = 0;
};

/// What a protocol's reader works with. All of it outlives the reader.
struct ProtocolContext {
  const ReorderConfig& config;
  std::size_t cycle_buffers;  ///< The output region's num_bufs as configured, for cyclic_sequence.
  StreamFormat& format;       ///< The protocol may change this until a segment's first arrival.
  HeldPackets& held;
  Rejections& rejections;
  ArrivalSink& sink;
};

/// Turns the packets of one stage into arrivals, in order. Each protocol has a function that parses
/// one header and keeps no state, and one of these for what carries over from packet to packet.
class Protocol {
 public:
  using Context = ProtocolContext;

  Protocol(const Protocol&) = delete;
  Protocol& operator=(const Protocol&) = delete;
  virtual ~Protocol() = default;

  /// How much of a datagram's `header` it may read.
  virtual std::uint32_t header_bytes() const = 0;
  /// How much it reads of most, which is fetched into the cache ahead of time.
  virtual std::uint32_t usual_header_bytes() const { return header_bytes(); }
  /// How much it may read of one with kLongPacketBytes or more.
  virtual std::uint32_t header_bytes_of_long() const { return header_bytes(); }
  virtual bool reads_last_word() const { return false; }
  virtual void read(std::span<const Datagram> datagrams) = 0;
  /// The packets that follow come from that input. Only each input's own packets are in order.
  void set_input(std::size_t input) { input_ = input; }

  /// The fields by which a poller finds runs, and a number that changes whenever they do.
  const RunFields& run_fields() const { return run_fields_; }
  std::uint32_t run_fields_version() const { return run_fields_version_; }
  /// Until end_rounds(), it keeps a copy of each arrival in `arrivals`.
  void begin_rounds(std::vector<Arrival>& arrivals);
  /// For a run whose first two rounds it has read since begin_rounds(). Takes as many of the
  /// further packets as it can without reading them, and returns that number.
  std::uint32_t take_rest_of_run(std::span<const Datagram> packets, std::uint32_t period);
  void end_rounds() { round_arrivals_ = nullptr; }

  /// Whether it holds the first packets, to learn something from those that follow.
  virtual bool is_starting() const { return false; }
  /// Stops waiting for those.
  virtual void start_now() {}
  /// Whether it holds later packets until the next ones show their places.
  virtual bool has_doubts() const { return false; }
  virtual void settle_doubts() {}
  /// At the end of the stream: accounts for every packet that it holds.
  virtual void finish() { start_now(); }

  virtual std::optional<std::int64_t> utc_ns(Int128 index, Int128 base) const {
    return format_.time.utc_ns(index, base);
  }
  /// By the sender's own clock, for the batch that starts at that index.
  virtual std::optional<std::uint64_t> device_timestamp(Int128 /*index*/) const {
    return std::nullopt;
  }
  /// What the user should know, besides the rejections.
  virtual std::vector<std::string> warnings() const { return {}; }

 protected:
  explicit Protocol(const Context& context)
      : format_(context.format),
        configured_types_(context.config.data_types),
        held_(context.held),
        trailer_bytes_(context.config.trailer_bytes),
        rejections_(context.rejections),
        sink_(context.sink) {}

  /// The first two rounds of a run, which it has just read.
  struct Rounds {
    std::span<const Datagram> first;
    std::span<const Datagram> second;
  };

  void set_run_fields(const RunFields& fields);
  /// For a packet that the run fields do not fully describe, so that no run goes on from it.
  void note_odd_packet() { has_read_odd_packet_ = true; }
  /// Whether reading each of the run's packets would give just those arrivals.
  virtual bool may_skip(const ArrivalRun& /*run*/, const Rounds& /*rounds*/) { return true; }
  /// Leaves the protocol as if it had read the run's packets.
  virtual void skip(const ArrivalRun& /*run*/, const Rounds& /*rounds*/) {}

  /// Calls read_one() for each whole packet, and then hands the arrivals on. All that read_one()
  /// calls is inlined, so what is rare should be marked noinline.
  template <class ReadOne>
  [[gnu::flatten]] void read_each(std::span<const Datagram> datagrams, ReadOne read_one) {
    for (const Datagram& datagram : datagrams) {
      // A poller on another core may have written those that follow.
      prefetch_to_read(&datagram, 128 * sizeof datagram);
      if (datagram.data != nullptr) [[likely]] {
        read_one(datagram);
      } else {
        reject(kDamagedPacket);
      }
    }
    flush();
  }

  /// An arrival to fill in. It is built in its final place, since copying a struct that was just
  /// written waits for every earlier store.
  Arrival& add(const Datagram& datagram, std::uint32_t offset, std::uint32_t bytes) {
    Arrival& arrival = next_arrival();
    arrival.samples = datagram.data + offset;
    arrival.bytes = bytes;
    arrival.arrival_ns = datagram.arrival_ns;
    arrival.kept_header = datagram.kept_header;
    arrival.time_low = arrival.cell = arrival.slot_offset = 0;
    arrival.time_high = 0;
    arrival.idle_before = 0;
    arrival.continues = arrival.is_unwrapped = false;
    return arrival;
  }
  Arrival& add(const Arrival& arrival) { return next_arrival() = arrival; }
  /// Takes back the last arrival, and holds it instead. False, leaving it, if there is no room.
  bool hold_last(HeldPackets::List& list) {
    if (!held_.add(list, next_[-1])) return false;
    drop_last();
    return true;
  }
  /// Makes the last arrival, which starts `offset` bytes into its slot, a piece for each slot in
  /// time that it has bytes of.
  [[gnu::noinline]] void cut_into_slots(Arrival& first, std::uint32_t offset,
                                        std::uint32_t slot_bytes) {
    first.slot_offset = offset;
    Arrival rest = first;
    for (Arrival* piece = &first; piece->slot_offset + piece->bytes > slot_bytes;
         piece = &add(rest)) {
      piece->bytes = slot_bytes - piece->slot_offset;
      rest.samples += piece->bytes;
      rest.bytes -= piece->bytes;
      rest.slot_offset = rest.idle_before = 0;
      rest.continues = true;
      rest.set_time(rest.time() + 1);
    }
  }
  /// Makes the last arrival, which fills its slot, the first of `count` that lie end to end in its
  /// packet, and `cell_step` cells apart.
  void repeat_last(std::uint32_t count, std::uint32_t cell_step);
  const Arrival& last_arrival() const { return next_[-1]; }
  void drop_last() { --next_; }
  [[gnu::noinline]] void flush();
  void restart() {
    flush();
    sink_.restart();
  }
  [[gnu::cold, gnu::noinline]] void reject(const RejectReason& reason, std::uint64_t first = 0,
                                           std::uint64_t second = 0) {
    rejections_.add(reason, first, second);
    note_odd_packet();
  }

  StreamFormat& format_;
  const std::optional<DataTypes> configured_types_;
  HeldPackets& held_;
  const std::uint32_t trailer_bytes_;
  std::size_t input_ = 0;

 private:
  Arrival& next_arrival() {
    if (next_ == arrivals_.data() + arrivals_.size()) [[unlikely]]
      flush();
    return *next_++;
  }

  Rejections& rejections_;
  ArrivalSink& sink_;
  std::array<Arrival, 64> arrivals_{};
  Arrival* next_ = arrivals_.data();
  RunFields run_fields_;
  std::uint32_t run_fields_version_ = 0;
  std::vector<Arrival>* round_arrivals_ = nullptr;
  bool has_read_odd_packet_ = false;
  bool has_wide_arrivals_ = false;
};

/// The size for a slot, given those of a stream's first packets: the longest that comes twice, or
/// else the longest.
std::uint32_t usual_size(std::span<const std::uint32_t> sizes);

}  // namespace gpuwire::detail
