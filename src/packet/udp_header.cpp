#include "gpuwire/udp_header.h"

#include "gpuwire/error.h"
#include "packet/checksum.h"
#include "packet/frame_builder.h"

namespace gpuwire {
namespace {

template <class Address>
Address parse_or_throw(const std::string& text, std::optional<Address> (*parse)(std::string_view),
                       const std::string& example) {
  const std::optional<Address> address = text.empty() ? Address{} : parse(text);
  if (!address)
    throw Error(Layer::config, "'" + text + "' is no address", "Write it like " + example + ".");
  return *address;
}

}  // namespace

UdpHeader::UdpHeader(const UdpAddresses& addresses) {
  using detail::parse_ipv4, detail::parse_mac;
  detail::write_headers({parse_or_throw(addresses.eth_src, parse_mac, "02:00:00:00:00:01"),
                         parse_or_throw(addresses.eth_dst, parse_mac, "02:00:00:00:00:01"),
                         parse_or_throw(addresses.ipv4_src, parse_ipv4, "192.0.2.1"),
                         parse_or_throw(addresses.ipv4_dst, parse_ipv4, "192.0.2.1"),
                         addresses.udp_src, addresses.udp_dst},
                        bytes_.data());
}

void UdpHeader::write(std::byte* frame, std::size_t payload_bytes) const noexcept {
  std::copy(bytes_.begin(), bytes_.end(), frame);
  std::byte* const ip = frame + detail::kEthernetBytes;
  const auto udp_bytes = static_cast<std::uint32_t>(detail::kUdpBytes + payload_bytes);
  detail::store_be16(ip + 2, detail::kIpv4Bytes + udp_bytes);
  detail::store_be16(ip + detail::kIpv4Bytes + 4, udp_bytes);
  detail::fill_ipv4_checksum(ip);
}

}  // namespace gpuwire
