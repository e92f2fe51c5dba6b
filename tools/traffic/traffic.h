#pragma once

#include <array>
#include <optional>

#include "config/workload.h"
#include "packet/flow_table.h"
#include "packet/frame_builder.h"
#include "protocols/counter/layout.h"
#include "protocols/header_writer.h"
#include "traffic/pattern.h"

namespace gpuwire::detail {

/// The packets of one bench_tx section, as a function of their number.
class Traffic {
 public:
  /// `config` is the whole config, receiving side included. Throws Error.
  Traffic(const BenchTx& section, const Config& config);

  const BenchTx& section() const { return section_; }
  /// As the send queue takes it: a frame, or for a socket the UDP payload.
  std::uint32_t packet_size() const { return frame_.size - skipped_; }
  std::uint32_t frame_size() const { return frame_.size; }
  /// With `counter_only`, `to` must hold the packet of one payload_period earlier.
  void write(std::uint64_t number, std::byte* to, bool counter_only = false) const;

  /// For a stage with another method than a counter: a config with which a Sender sends its stream.
  std::optional<Config> config_for_sender(const Config& config) const;

  /// The stage that these packets reach, if any.
  const std::optional<ReorderConfig>& stage() const { return stage_; }
  /// Whether the stage's samples follow from their position, so that samples() can predict them.
  bool is_predictable() const { return predictable_; }
  const Layout& layout() const { return *layout_; }
  /// The sample bytes of the packet at a raw position, made in `scratch`.
  std::span<const std::byte> samples(std::uint64_t raw, std::vector<std::byte>& scratch) const;
  /// The offset in samples() of four bytes that the raw position does not determine, if any.
  std::optional<std::int64_t> loose_bytes() const;

 private:
  void describe_frame(const InterfaceConfig& interface);
  bool reaches(const Config& config, const InterfaceConfig& interface, const ReorderConfig& stage);
  void match_stage(const Config& config, const ReorderConfig& stage);
  void write_count(std::uint64_t count, std::uint64_t number, std::byte* to,
                   bool counter_only = false) const;
  std::uint64_t raw_of(std::uint64_t count) const;
  bool reads_back();

  BenchTx section_;
  UdpFrame frame_;
  std::uint16_t remote_port_ = 0;
  std::uint32_t skipped_ = 0;  ///< The headers that a socket supplies itself.
  std::array<std::byte, kPlainHeaderBytes> headers_{};
  Pattern pattern_;
  std::optional<ReorderConfig> stage_;
  std::optional<Layout> layout_;
  std::shared_ptr<const SentStream> counted_;  ///< The stream that `counter_` writes.
  std::shared_ptr<const HeaderWriter> counter_;
  std::uint32_t base_ = 0;  ///< Where in the frame the stage's offsets count from.
  std::vector<FlowTable::FlexTest> flex_;
  bool predictable_ = false;
};

}  // namespace gpuwire::detail
