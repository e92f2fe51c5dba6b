#include "engines/capture/fragments.h"

#include <algorithm>

#include "packet/checksum.h"

namespace gpuwire::detail {
namespace {

constexpr std::uint32_t kFragmentHeader = 44;
constexpr std::size_t kMostFragments = 256;  // 64 KiB at an MTU of 296.

std::optional<IpFragment> find_in_ipv4(std::span<const std::byte> bytes, std::uint32_t network) {
  const std::byte* const ip = &bytes[network];
  const std::uint32_t field = load_be16(ip + 6);
  const std::uint32_t header = (load8(ip) & 15) * 4;
  if ((field & 0x3fff) == 0 || load_be16(ip + 2) <= header) return std::nullopt;
  IpFragment found{.network = network,
                   .headers_end = network + header,
                   .data_at = network + header,
                   .size = load_be16(ip + 2) - header,
                   .offset = (field & 0x1fff) * 8,
                   .is_last = (field & 0x2000) == 0};
  *std::copy_n(ip + 4, 2, std::copy_n(ip + 12, 8, found.datagram.begin())) = ip[9];
  return found;
}

std::optional<IpFragment> find_in_ipv6(std::span<const std::byte> bytes, std::uint32_t network) {
  const std::size_t limit = std::min<std::size_t>(bytes.size(), kMaxHeaderBytes);
  const std::uint32_t end = network + kIpv6Bytes + load_be16(&bytes[network + 4]);
  std::uint32_t type_at = network + 6;
  std::uint32_t at = network + kIpv6Bytes;
  // Hop-by-hop, routing and destination headers may come first.
  for (std::uint32_t type = 0;
       at + 8 <= limit && ((type = load8(&bytes[type_at])) == 0 || type == 43 || type == 60);) {
    type_at = std::exchange(at, at + (load8(&bytes[at + 1]) + 1) * 8);
  }
  if (at + 8 > limit || at + 8 >= end || load8(&bytes[type_at]) != kFragmentHeader)
    return std::nullopt;
  const std::uint32_t field = load_be16(&bytes[at + 2]);
  IpFragment found{.network = network,
                   .headers_end = at,
                   .type_at = type_at,
                   .data_at = at + 8,
                   .size = end - at - 8,
                   .offset = field & 0xfff8,
                   .is_last = (field & 1) == 0};
  *std::copy_n(&bytes[at + 4], 4, std::copy_n(&bytes[network + 8], 32, found.datagram.begin())) =
      std::byte{6};
  return found;
}

/// The IP length field of a datagram with the headers of `fragment`.
std::uint32_t length_with(const IpFragment& fragment, std::uint32_t data_bytes) {
  return fragment.headers_end - fragment.network - (fragment.type_at != 0 ? kIpv6Bytes : 0) +
         data_bytes;
}

}  // namespace

std::optional<IpFragment> IpFragment::find(const CaptureRecord& record, const Layers& layers) {
  if (!layers.has_ip_header) return std::nullopt;
  const auto found =
      (layers.ether_type == kEtherIpv4 ? find_in_ipv4 : find_in_ipv6)(record.bytes, layers.network);
  constexpr std::size_t kMostTrailing = 256;
  const bool is_whole = found && found->data_at + found->size <= record.bytes.size() &&
                        record.bytes.size() <= found->data_at + found->size + kMostTrailing;
  return is_whole ? found : std::nullopt;
}

bool Reassembler::Partial::has_room_for(const IpFragment& fragment) const {
  const auto after = by_offset.lower_bound(fragment.offset);
  if (after != by_offset.end() &&
      (fragment.is_last || after->first < fragment.offset + fragment.size))
    return false;
  if (after == by_offset.begin()) return by_offset.size() < kMostFragments;
  const IpFragment& before = std::prev(after)->second.place;
  return by_offset.size() < kMostFragments && !before.is_last &&
         before.offset + before.size <= fragment.offset;
}

bool Reassembler::take(const CaptureRecord& record, const Layers& layers) {
  ++records_;
  while (!partials_.empty() && records_ - partials_.front().born > kMaxRecordsApart)
    give_up(partials_.begin());
  const auto fragment = IpFragment::find(record, layers);
  if (!fragment) return false;

  Held held{record, {record.bytes.begin(), record.bytes.end()}, *fragment};
  auto partial = std::find_if(partials_.begin(), partials_.end(), [&](const Partial& each) {
    return each.by_offset.begin()->second.place.datagram == fragment->datagram;
  });
  if (partial != partials_.end() && !partial->has_room_for(*fragment)) {
    const auto data = [](const Held& each) {
      return std::span(each.bytes).subspan(each.place.data_at, each.place.size);
    };
    // A capture of two interfaces has each fragment twice. Any other clash is another datagram's.
    const auto twin = partial->by_offset.find(fragment->offset);
    if (twin != partial->by_offset.end() && std::ranges::equal(data(twin->second), data(held))) {
      ++unjoined_;
      return false;
    }
    give_up(std::exchange(partial, partials_.end()));
  }
  if (partial == partials_.end()) {
    if (partials_.size() == kMostDatagrams) give_up(partials_.begin());
    partial = partials_.insert(partials_.end(), {records_});
  }
  partial->by_offset.emplace(fragment->offset, std::move(held));
  partial->bytes += fragment->size;
  const IpFragment& last = partial->by_offset.rbegin()->second.place;
  if (last.is_last && partial->bytes == last.offset + last.size) join(partial, record.time_ns);
  return true;
}

void Reassembler::join(Partials::iterator partial, std::int64_t time_ns) {
  const Held& first = partial->by_offset.begin()->second;
  const IpFragment& place = first.place;
  const std::uint32_t length = length_with(place, partial->bytes);
  if (length > UINT16_MAX) return give_up(partial);

  Held whole{first.record, {first.bytes.begin(), first.bytes.begin() + place.headers_end}, {}};
  whole.record.time_ns = time_ns;
  for (const auto& [offset, held] : partial->by_offset) {
    const auto data = held.bytes.begin() + held.place.data_at;
    whole.bytes.insert(whole.bytes.end(), data, data + held.place.size);
  }
  std::byte* const ip = &whole.bytes[place.network];
  if (place.type_at != 0) {
    whole.bytes[place.type_at] = first.bytes[place.headers_end];
    store_be16(ip + 4, length);
  } else {
    store_be16(ip + 2, length);
    store_be16(ip + 6, 0);
    fill_ipv4_checksum(ip);
  }
  ready_.push_back(std::move(whole));
  partials_.erase(partial);
}

void Reassembler::give_up(Partials::iterator partial) {
  unjoined_ += partial->by_offset.size();
  for (auto& [offset, held] : partial->by_offset) ready_.push_back(std::move(held));
  partials_.erase(partial);
}

void Reassembler::finish() {
  while (!partials_.empty()) give_up(partials_.begin());
}

std::optional<CaptureRecord> Reassembler::next() {
  if (ready_.empty()) return std::nullopt;
  current_ = std::move(ready_.front());
  ready_.pop_front();
  current_.record.bytes = current_.bytes;
  return current_.record;
}

}  // namespace gpuwire::detail
