#pragma once

#include <array>
#include <deque>
#include <list>
#include <map>

#include "engines/capture/records.h"
#include "packet/frame.h"

namespace gpuwire::detail {

/// Where a fragment's parts lie in its record, and in its datagram.
struct IpFragment {
  /// Empty unless the record is a whole fragment.
  static std::optional<IpFragment> find(const CaptureRecord& record, const Layers& layers);

  std::array<std::byte, 40> datagram{};  ///< Its addresses, id, protocol and IP version.
  std::uint32_t network = 0;
  std::uint32_t headers_end = 0;  ///< Of those that the whole datagram keeps.
  std::uint32_t type_at = 0;      ///< For IPv6, the byte that names the fragment header.
  std::uint32_t data_at = 0;
  std::uint32_t size = 0;
  std::uint32_t offset = 0;
  bool is_last = false;
};

/// Joins IPv4 and IPv6 fragments. Those that make no datagram come out as they went in, but later.
class Reassembler {
 public:
  static constexpr std::size_t kMostDatagrams = 256;
  /// Well under what it takes a sender to use a 16-bit id again.
  static constexpr std::uint64_t kMaxRecordsApart = 8192;

  /// Give it every record. If it returns true, it has kept a copy.
  bool take(const CaptureRecord& record, const Layers& layers);
  /// Gives up on all that is incomplete.
  void finish();
  /// The bytes last until the next call.
  std::optional<CaptureRecord> next();

  std::uint64_t unjoined() const { return unjoined_; }

 private:
  struct Held {
    CaptureRecord record;  ///< But for its bytes.
    std::vector<std::byte> bytes;
    IpFragment place;
  };
  struct Partial {
    bool has_room_for(const IpFragment& fragment) const;

    std::uint64_t born = 0;
    std::map<std::uint32_t, Held> by_offset{};
    std::uint32_t bytes = 0;
  };
  using Partials = std::list<Partial>;

  void give_up(Partials::iterator partial);
  void join(Partials::iterator partial, std::int64_t time_ns);

  Partials partials_;  ///< The oldest first.
  std::deque<Held> ready_;
  Held current_;
  std::uint64_t records_ = 0;
  std::uint64_t unjoined_ = 0;
};

}  // namespace gpuwire::detail
