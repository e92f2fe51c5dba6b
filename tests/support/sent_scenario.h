#pragma once

#include <functional>

#include "support/dice.h"
#include "support/streams.h"

namespace gpuwire::detail {
struct Method;
}  // namespace gpuwire::detail

namespace gpuwire::test {

/// An emulated machine receives this without loss.
inline constexpr double kGentleGbps = 0.02;

/// A random stage of one method, and three batches for it with some slots absent.
class SentScenario : public Dice {
 public:
  /// `most_sample_bytes` is for each packet, and at least 360.
  SentScenario(std::uint64_t seed, const detail::Method& method, std::uint32_t most_sample_bytes);

  /// The interface "port" receives at `to`, and a Sender opens `from`.
  Config config_for_frames(Engine engine, const std::string& to, const std::string& from) const;
  Config config_for_socket(const SocketConfig& socket) const;

  /// Sends the batches from that kind of memory, and expects them from the stream.
  void check_round_trip(Stream& stream, Sender sender, MemoryKind kind);
  /// With a stream and a sender of that config.
  void check_round_trip(const Config& config, MemoryKind kind);

 private:
  void choose_stage(const detail::Method& method, std::uint32_t most_sample_bytes);
  void check_batches(Stream& stream, const std::vector<std::uint8_t>& present) const;

  ReorderConfig stage_;
  Bytes values_;
  DataType type_;
  std::vector<std::int64_t> shape_;
};

/// So many scenarios for each method that has an example, until one fails.
void for_each_sent_scenario(std::uint64_t count, std::uint32_t most_sample_bytes,
                            const std::function<void(SentScenario&)>& check);

}  // namespace gpuwire::test
