#pragma once

#include <array>
#include <atomic>
#include <thread>

#include "base/clock.h"
#include "gpuwire/burst.h"
#include "gpuwire/plugin.h"
#include "memory/buffer.h"

namespace gpuwire::detail {

/// A plug-in's view of one queue of a stream, and the thread that keeps the two in step.
/// Bursts stay where the engine has them; only their entries are written.
class Ring {
 public:
  /// With a `gpu`, kernels can use it.
  Ring(RxQueue& queue, std::optional<int> gpu);
  Ring(TxQueue& queue, std::optional<int> gpu, std::span<const std::byte> sample);
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;
  ~Ring() { stopping_ = true; }

  const gpuwire_queue* view() const { return &shared().queue; }

  void start();
  /// Offers no more buffers to fill. A receive ring ends with its queue.
  void close() { closed_ = true; }
  /// Whether it has closed or ended, and has had every burst back.
  bool is_drained() const { return drained_; }
  /// Packets that the plug-in gave a size that their buffers do not have.
  std::uint64_t refused() const { return refused_; }

 private:
  static constexpr std::uint32_t kSize = 256;
  struct Shared {
    std::array<gpuwire_burst, kSize> ring;
    gpuwire_queue queue;
  };

  Ring(std::optional<int> gpu, std::span<const std::byte> sample);
  Shared& shared() const { return shared_.as<Shared>().front(); }
  void serve();
  bool offer_received(gpuwire_burst& entry);
  bool offer_buffers(gpuwire_burst& entry);
  void take_back(const gpuwire_burst& entry);
  std::uint32_t* sizes_at(std::uint64_t ticket) const;

  RxQueue* rx_ = nullptr;
  TxQueue* tx_ = nullptr;
  Buffer shared_;
  Buffer own_;  ///< The tickets, then the sample: in the memory that is nearest to the plug-in.
  Buffer sizes_;
  std::array<std::optional<Burst>, kSize> received_;
  std::array<std::optional<TxBurst>, kSize> filling_;
  std::uint64_t offered_ = 0;
  std::uint64_t returned_ = 0;
  std::atomic<std::uint64_t> refused_{0};
  std::atomic<bool> closed_{false};
  std::atomic<bool> drained_{false};
  std::atomic<bool> stopping_{false};
  std::jthread thread_;
};

}  // namespace gpuwire::detail
