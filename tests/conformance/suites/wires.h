#pragma once

// The suite that every engine of Ethernet frames passes. A test program gives it wires to run on.

#include <functional>

#include "support/streams.h"
#include "support/testing.h"

namespace gpuwire::test {

struct Wiring {
  const char* name;
  Engine engine;
  const char* from;
  const char* to;
  std::size_t mtu;
  MemoryKind kind = MemoryKind::host;
  /// Makes the wire, which lasts as long as what it returns. Null if there is none here.
  std::function<std::shared_ptr<void>()> lay = [] { return std::make_shared<int>(); };
  /// Set where the wire's far end is only the kernel's.
  bool sends_by_af_packet = false;
  /// Set where the NIC receives into the region, and no packet is copied.
  bool is_zero_copy = false;
};

class Wired : public testing::TestWithParam<Wiring> {
 protected:
  void SetUp() override;
  /// "port" receives as `config` says, and "sender" has its send queue.
  void open(Config config);
  /// In groups that the smallest ring on any wire takes, waiting until `arrived` counts each.
  void send_all(const std::vector<Bytes>& frames, const std::function<std::uint64_t()>& arrived);
  TxQueue& tx() { return (sender_ ? sender_ : stream_)->tx("sender"); }

  std::shared_ptr<void> wire_;
  std::optional<Stream> stream_;
  std::optional<Stream> sender_;
};

/// Splits the one interface of a test's config in two: "port" at `to`, and "sender" at `from`.
Config wired(Config config, Engine engine, const std::string& from, const std::string& to,
             MemoryKind kind = MemoryKind::host);

/// A veth pair, wire0 and wire1, on which the kernel sends nothing. Null outside the VM.
std::shared_ptr<void> lay_veth(std::size_t mtu);

inline std::string name_of_wiring(const testing::TestParamInfo<Wiring>& wiring) {
  return wiring.param.name;
}

}  // namespace gpuwire::test
