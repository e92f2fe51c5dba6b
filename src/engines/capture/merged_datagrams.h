#pragma once

#include <map>
#include <vector>

#include "packet/view.h"

namespace gpuwire::detail {

/// Notices datagrams that are really several. With GSO the kernel cuts a sender's datagram up only
/// after a capture has seen it, and with GRO it joins a receiver's before. A header then comes
/// again and again inside one datagram, at an even distance.
class MergedDatagrams {
 public:
  /// Keeps the first few long datagrams to each of a few ports.
  void observe(const PacketView& view);
  /// For each port whose datagrams look merged, the size of the real ones.
  std::map<std::uint16_t, std::size_t> find() const;

 private:
  std::map<std::uint16_t, std::vector<std::vector<std::byte>>> by_port_;
  std::size_t examined_ = 0;
};

}  // namespace gpuwire::detail
