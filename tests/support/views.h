#pragma once

#include "packet/view.h"
#include "support/frames.h"

namespace gpuwire::test {

/// What the library makes of an Ethernet frame. It points into `bytes`.
inline detail::PacketView view_of(std::span<const std::byte> bytes) {
  const auto size = static_cast<std::uint32_t>(bytes.size());
  return detail::view_of_frame(bytes.data(), size, detail::parse_ethernet(bytes.data(), size));
}

inline detail::PacketView view_of(const Bytes& bytes) {
  return view_of(std::as_bytes(std::span(bytes)));
}

}  // namespace gpuwire::test
