#include "packet/checksum.h"

#include <arpa/inet.h>

#include <cstring>

#include "packet/view.h"

namespace gpuwire::detail {
namespace {

std::uint16_t fold(std::uint64_t sum) {
  while (sum >> 16 != 0) sum = (sum & 0xffff) + (sum >> 16);
  return static_cast<std::uint16_t>(sum);
}

}  // namespace

std::uint32_t add_words(std::span<const std::byte> bytes, std::uint32_t sum) {
  // The sum is the same in either byte order, but for a final swap. This loop vectorises.
  const std::size_t words = bytes.size() / 4;
  std::uint64_t native = 0;
  for (std::size_t i = 0; i < words; ++i) {
    std::uint32_t word = 0;
    std::memcpy(&word, bytes.data() + 4 * i, 4);
    native += word;
  }
  std::uint32_t last = 0;
  if (bytes.size() % 4 != 0) std::memcpy(&last, bytes.data() + 4 * words, bytes.size() % 4);
  return fold(std::uint64_t{sum} + ntohs(fold(native + last)));
}

std::uint16_t finish_checksum(std::uint32_t sum) {
  const auto checksum = static_cast<std::uint16_t>(~fold(sum));
  return checksum == 0 ? 0xffff : checksum;
}

std::uint32_t pseudo_header_sum(std::span<const std::byte> addresses, std::uint32_t protocol,
                                std::uint32_t length) {
  return add_words(addresses, protocol + length);
}

void fill_ipv4_checksum(std::byte* ip_header) {
  store_be16(ip_header + 10, 0);
  store_be16(ip_header + 10, ~add_words({ip_header, (load8(ip_header) & 15) * 4}));
}

void fill_checksums(std::span<std::byte> frame) {
  const Layers layers = parse_ethernet(frame.data(), static_cast<std::uint32_t>(frame.size()));
  if (!layers.has_ip_header) return;
  const std::span<std::byte> ip = frame.subspan(layers.network);
  const bool ipv4 = layers.ether_type == kEtherIpv4;
  if (ipv4 && (load8(ip.data()) & 15) * 4 <= ip.size()) fill_ipv4_checksum(ip.data());
  if (layers.payload_end == 0) return;
  const std::span<std::byte> udp =
      frame.first(layers.payload_end).subspan(layers.payload - kUdpBytes);
  store_be16(&udp[6], 0);
  const std::uint32_t sum =
      pseudo_header_sum(ipv4 ? ip.subspan(12, 8) : ip.subspan(8, 32), kProtocolUdp, udp.size());
  store_be16(&udp[6], finish_checksum(add_words(udp, sum)));
}

namespace {

std::span<const std::byte> udp_of(const PacketView& view) {
  return {view.header + view.payload_offset - kUdpBytes, view.payload_size + kUdpBytes};
}

std::uint32_t pseudo_sum_of(const PacketView& view) {
  const std::byte* const ip = view.header + view.network_offset;
  return pseudo_header_sum(
      view.key.has_ipv4 ? std::span(ip + 12, 8) : std::span(ip + 8, kIpv6AddressesBytes),
      kProtocolUdp, udp_of(view).size());
}

}  // namespace

bool has_unfinished_checksum(const PacketView& view) {
  return load_be16(&udp_of(view)[6]) != 0 && add_words(udp_of(view), pseudo_sum_of(view)) != 0xffff;
}

void verify_checksums(PacketView& view, ChecksumReport report) {
  if (report == ChecksumReport::good || !view.whole) return;
  const std::byte* const ip = view.header + view.network_offset;
  const bool is_ipv4 = view.key.has_ipv4;
  const bool has_ip_checksum = is_ipv4 && load_be16(ip + 10) != 0;
  if (has_ip_checksum && add_words({ip, (load8(ip) & 15) * 4}) != 0xffff) {
    view.key.rejection = Rejection::checksum;
    return;
  }
  const std::span udp = udp_of(view);
  const std::uint32_t in_header = load_be16(&udp[6]);
  if (in_header == 0) return;
  const std::uint32_t pseudo_sum = pseudo_sum_of(view);
  // A frame that never left this host has the part of the sum that a NIC would have finished.
  if (in_header == pseudo_sum) return;
  const bool is_bad = view.on_device()
                          ? report == ChecksumReport::not_good && has_ip_checksum == is_ipv4
                          : add_words(udp, pseudo_sum) != 0xffff;
  if (is_bad) view.key.rejection = Rejection::checksum;
}

}  // namespace gpuwire::detail
