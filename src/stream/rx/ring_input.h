#pragma once

#include "base/notifier.h"
#include "base/published.h"
#include "protocols/run_finder.h"
#include "stream/rx/packet_writer.h"
#include "stream/rx/stage_input.h"

namespace gpuwire::detail {

/// A stage's packets where the engine has received them. The poller reads each header, and
/// passes a descriptor through a ring. Through a second ring it says which of the packets form
/// runs, and the stage reads only the first few descriptors of each. It gives the buffers back to
/// the engine, in order, once the stage and the GPU have finished with them.
class RingInput final : public StageInput {
 public:
  /// Whether the stage can read the packets of an engine with these traits in place.
  static bool suits(const Stage& stage, const RxEngine::Traits& engine);

  RingInput(const Stage& stage, const RxEngine::Traits& engine, const PollerStatus& poller);

  /// For one poller. `consumer` is notified of new packets.
  std::shared_ptr<PacketWriter> make_writer(const PacketWriter::Role& role, RxEngine& engine,
                                            Notifier& consumer);

  bool has_packets() const override { return fed_ != written_.load(std::memory_order_acquire); }
  std::size_t feed(Stage& stage, std::optional<std::size_t> most) override;
  void close() override { closed_ = true; }

 private:
  class Writer;
  using VersionedFields = std::pair<RunFields, std::uint32_t>;

  void publish_run_fields(const Protocol& protocol);
  /// Makes run_ the first that ends after the packets fed so far, if there is one.
  void find_next_run();

  std::uint64_t fed() const override { return fed_; }
  std::size_t capacity() const override { return mask_ + 1; }
  bool has_room() const override { return written_ - released_ <= mask_; }
  void release(std::uint64_t until) override { released_.store(until, std::memory_order_release); }

  const Lending lending_;
  const std::size_t mask_;
  /// Samples may begin before the split, so each packet's head is copied to the front of its body.
  const bool joins_heads_;
  const bool from_udp_payload_;
  const std::uint32_t header_bytes_;
  const bool reads_last_word_;
  /// For packets in no run, a poller copies this much of each header into `headers_`. The stage
  /// then reads memory in order, instead of waiting for a line of each packet. 0 if it does not.
  const std::uint32_t copied_header_bytes_;
  std::vector<std::byte> headers_;
  std::vector<Datagram> datagrams_;
  std::vector<PacketRun> runs_;
  Published<const VersionedFields> run_fields_;
  std::atomic<std::uint32_t> fields_version_{0};
  std::atomic<bool> closed_{false};

  alignas(64) std::atomic<std::uint64_t> written_{0};  ///< Publishes the descriptors.
  std::atomic<std::uint64_t> runs_written_{0};
  alignas(64) std::atomic<std::uint64_t> released_{0};
  alignas(64) std::uint64_t fed_ = 0;
  std::uint64_t fetched_until_ = 0;
  std::uint64_t seen_written_ = 0;
  std::uint64_t runs_read_ = 0;
  std::uint64_t seen_runs_written_ = 0;
  PacketRun run_;
  std::uint64_t singly_until_ =
      0;  ///< After a run that gained nothing, no other is tried before this.
};

}  // namespace gpuwire::detail
