#pragma once

#include "base/counter.h"
#include "engines/common/engine.h"

namespace gpuwire::detail {

/// The packets that one receive queue has accepted and dropped. Its interface's pollers update
/// these.
struct QueueAccounts {
  SharedCounter packets;
  SharedCounter bytes;
  SharedCounter bursts;
  SharedCounter copied;
  SharedCounter kernel;
  SharedCounter unmatched;
  SharedCounter checksum;
  SharedCounter oversize;
  SharedCounter no_buffer;
};

/// Passes one poller's packets to one consumer: the application's bursts, a reorder stage, or the
/// tap.
class PacketWriter {
 public:
  struct Role {
    QueueAccounts* accounts = nullptr;
    std::size_t longest = 0;  ///< Of the packets that it takes.
    bool feeds_stage = false;
    bool is_secondary = false;  ///< The consumer's packets are meant to arrive at another poller.
  };

  explicit PacketWriter(const Role& role) : role_(role) {}
  PacketWriter(const PacketWriter&) = delete;
  PacketWriter& operator=(const PacketWriter&) = delete;
  virtual ~PacketWriter() = default;

  const Role& role() const { return role_; }

  /// Makes sure that there is room for a packet. False if there is none by the deadline.
  virtual bool open(TimePoint deadline) = 0;
  /// Where an engine may put the next packets, until end_poll(). Needs open(). Not for a secondary
  /// writer.
  virtual ReceiveSpace receive_space() { return {}; }
  /// How many more packets it takes at once. Needs open().
  virtual std::size_t room() const = 0;
  /// Needs room(). A packet with no timestamp gets `arrival_ns`. `rule` is null if they matched no
  /// flow.
  virtual void append(std::span<const PacketView> views, const FlowTable::Rule* rule, TimePoint now,
                      std::int64_t arrival_ns) = 0;
  /// Call when all that the engine returned has been appended, before it takes its memory back.
  virtual void end_poll() = 0;

  /// When the packets that it has not passed on should be flushed.
  virtual TimePoint deadline() const { return kNever; }
  /// When it got the first of those; kNever if it has none, or no deadline.
  virtual TimePoint filling_since() const { return kNever; }
  virtual void flush() = 0;
  /// Call once deadline() has passed.
  virtual void on_deadline(TimePoint /*now*/) { flush(); }
  /// Its consumer has failed, and will make no more room.
  virtual bool abandoned() const = 0;

 private:
  const Role role_;
};

}  // namespace gpuwire::detail
