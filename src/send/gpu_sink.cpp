// The host lists a burst's packets and writes their headers, and a kernel on the caller's CUDA
// stream makes the packets. A copy engine then brings them to a burst in host memory, so that the
// caller's stream never waits for PCIe.

#include <array>

#include "send/burst_writer.h"
#include "send/pack_kernel.h"
#include "send/packet_sink.h"
#include "stream/chunk_pool.h"

namespace gpuwire::detail {
namespace {

/// It is made and called with its GPU current.
class GpuSink final : public PacketSink {
 public:
  GpuSink(const ArraySource& source, const StreamQueue& queue, std::function<void()> on_wait)
      : PacketSink(source),
        gpu_(*source.gpu),
        queue_(queue.stream->tx(queue.interface, queue.queue)),
        on_wait_(std::move(on_wait)),
        clipped_(sizeof(std::uint64_t), on_gpu(MemoryKind::device)),
        clipped_copy_(sizeof(std::uint64_t), on_gpu(MemoryKind::host_pinned)) {
    cuda::clear(clipped_.data(), clipped_.size(), copies_.get());
    copies_.synchronize();
  }

  std::byte* add(const OutgoingPacket& packet) override {
    if (value_step_ != 0 || !has_room(packet)) begin_burst();
    list(packet);
    append(packet, 1);
    return headers_ + std::exchange(header_bytes_, header_bytes_ + packet.header_bytes);
  }

  /// These packets get bursts of their own, with one job and one frame header for all of them. That
  /// nearly halves what this core writes to memory, which is what limits its rate.
  std::pair<std::uint32_t, std::byte*> add_several(const OutgoingPacket& first, std::uint64_t most,
                                                   std::uint64_t value_step,
                                                   std::span<const std::byte> frame) override {
    if (value_step != value_step_ || !has_room(first) ||
        first.first_value != jobs_[0].first_value + count_ * value_step) {
      begin_burst();
      list(first);
      value_step_ = value_step;
      headers_ = reinterpret_cast<std::byte*>(jobs_ + 1);
      header_bytes_ = shared_bytes_ = frame.size();
      std::ranges::copy(frame, headers_);
    }
    const std::uint32_t each = first.header_bytes - shared_bytes_;
    const std::uint32_t count = std::min<std::uint64_t>(
        {most, capacity_ - count_, (kHeaderRoom - header_bytes_) / std::max(each, 1U)});
    append(first, count);
    return {count, headers_ + std::exchange(header_bytes_, header_bytes_ + count * each)};
  }

  void submit() override {
    if (!burst_) return;
    TxBurst burst = *std::exchange(burst_, std::nullopt);
    Turn& turn = turns_[next_turn_++ % turns_.size()];
    const std::uint32_t count = std::exchange(count_, 0);
    capacity_ = 0;
    const std::optional<int> burst_gpu = BurstAccess::share(burst)->gpu();
    const bool is_in_place = is_whole_ && burst.memory() == MemoryKind::device && burst_gpu == gpu_;
    if (!is_in_place && turn.packets.size() == 0)
      turn.packets = Buffer(burst.capacity() * stride_, on_gpu(MemoryKind::device));
    const std::byte* const lists = place_lists(turn, count);
    launch_pack(source_.encoding,
                {source_.values, reinterpret_cast<const PackJob*>(lists),
                 lists + (headers_ - turn.lists.data()), count,
                 is_in_place ? burst.data() : turn.packets.data(), stride_, source_.trailer_bytes,
                 clipped_.as<std::uint64_t>().data(), value_step_, shared_bytes_},
                source_.stream);
    turn.done.record(source_.stream);
    turn.done.block(copies_.get());
    if (!is_in_place) copy_out(turn.packets.data(), count, burst);
    turn.done.record(copies_.get());
    if (burst_gpu != gpu_) turn.done.wait();
    if (!(burst_gpu == gpu_ ? queue_.send(std::move(burst), copies_.get())
                            : queue_.send(std::move(burst))))
      throw queue_has_stopped();
  }

  std::uint64_t clipped(bool waits) override {
    const GpuScope scope(gpu_);
    if (!waits && !counted_.done()) return known_clipped_;
    if (!waits) known_clipped_ = clipped_copy_.as<std::uint64_t>()[0];
    cuda::copy(clipped_copy_.data(), clipped_.data(), clipped_.size(), copies_.get());
    counted_.record(copies_.get());
    if (!waits) return known_clipped_;
    counted_.wait();
    return known_clipped_ = clipped_copy_.as<std::uint64_t>()[0];
  }

 private:
  /// For the headers of one burst. It holds the longest packet, which may be all header.
  static constexpr std::uint32_t kHeaderRoom = 1 << 20;

  /// What one burst needs until its packets have been made.
  struct Turn {
    Buffer lists;  ///< Its jobs, and then their headers.
    Buffer lists_on_gpu;
    Buffer packets;
    GpuEvent done;
  };

  Placement on_gpu(MemoryKind kind) const { return {kind, gpu_, "a sender's working memory"}; }

  bool has_room(const OutgoingPacket& packet) const {
    return count_ < capacity_ && header_bytes_ + packet.header_bytes <= kHeaderRoom;
  }

  void list(const OutgoingPacket& packet) {
    jobs_[count_] = {packet.first_value, header_bytes_,
                     static_cast<std::uint16_t>(packet.header_bytes),
                     static_cast<std::uint16_t>(packet.sample_bytes)};
  }

  /// Adds so many packets like that one to the burst.
  void append(const OutgoingPacket& like, std::uint32_t count) {
    const std::uint32_t size = size_of(like);
    // TxBurst::append() would fetch the packets' memory into this core's cache, which the copy
    // would undo.
    const std::byte* data = chunk_->data[0] + count_ * stride_;
    for (Packet& packet : std::span(chunk_->packets[0] + count_, is_whole_ ? count : 0))
      packet = {std::exchange(data, data + stride_), size};
    for (std::uint32_t i = 0; !is_whole_ && i < count; ++i) burst_->append(size);
    for (std::uint32_t i = 0; chunk_->labels != nullptr && i < count; ++i)
      chunk_->labels[count_ + i].time_ns = like.time_ns;
    chunk_->count = count_ += count;
    chunk_->keeps_gaps = like.time_ns != 0;
    widest_ = std::max<std::size_t>(widest_, size);
  }

  [[gnu::noinline]] void begin_burst() {
    submit();
    Turn& turn = turns_[next_turn_ % turns_.size()];
    turn.done.wait();
    burst_ = wait_for_burst(queue_, [&] {
      on_wait_();
      return false;
    });
    if (!burst_) throw queue_has_stopped();
    capacity_ = burst_->capacity();
    if (turn.lists.size() == 0)
      turn.lists =
          Buffer(capacity_ * sizeof(PackJob) + kHeaderRoom, on_gpu(MemoryKind::host_pinned));
    jobs_ = turn.lists.as<PackJob>().data();
    headers_ = turn.lists.data() + capacity_ * sizeof(PackJob);
    chunk_ = &BurstAccess::chunk(*burst_);
    is_whole_ = burst_->segments() == 1;
    stride_ = round_up<std::size_t>(burst_->max_packet_size(), 16);
    value_step_ = widest_ = header_bytes_ = shared_bytes_ = 0;
  }

  /// Returns where the kernel is to read the lists. Its own short reads over PCIe would take room
  /// from the packets that are going the other way, so long lists are copied to the GPU.
  const std::byte* place_lists(Turn& turn, std::uint32_t count) {
    constexpr std::uint32_t kLeastCopied = 2048;
    if (count < kLeastCopied) return turn.lists.data();
    if (turn.lists_on_gpu.size() == 0)
      turn.lists_on_gpu = Buffer(turn.lists.size(), on_gpu(MemoryKind::device));
    cuda::copy(turn.lists_on_gpu.data(), turn.lists.data(),
               headers_ - turn.lists.data() + header_bytes_, uploads_.get());
    turn.done.record(uploads_.get());
    turn.done.block(source_.stream);
    return turn.lists_on_gpu.data();
  }

  void copy_out(const std::byte* packets, std::size_t count, const TxBurst& burst) const {
    if (is_whole_ && widest_ > stride_ * 7 / 8)
      return cuda::copy(burst.data(), packets, count * stride_, copies_.get());
    for (std::size_t segment = 0, at = 0; at < widest_; at += burst.segment_size(segment++)) {
      cuda::copy_rows(burst.data(segment), burst.stride(segment), packets + at, stride_,
                      std::min(widest_ - at, burst.segment_size(segment)), count, copies_.get());
    }
  }

  int gpu_;
  TxQueue& queue_;
  std::function<void()> on_wait_;
  Buffer clipped_;
  Buffer clipped_copy_;
  GpuEvent counted_;
  std::uint64_t known_clipped_ = 0;
  std::array<Turn, 8> turns_;
  std::size_t next_turn_ = 0;

  // The burst that is being listed.
  std::optional<TxBurst> burst_;
  ChunkPool::Chunk* chunk_ = nullptr;
  PackJob* jobs_ = nullptr;
  std::byte* headers_ = nullptr;
  std::uint32_t count_ = 0;
  std::size_t capacity_ = 0;
  std::uint32_t header_bytes_ = 0;
  std::uint64_t value_step_ = 0;  ///< This and the next are as in PackWork.
  std::uint32_t shared_bytes_ = 0;
  std::size_t stride_ = 0;
  std::size_t widest_ = 0;
  bool is_whole_ = true;  ///< Its packets are in one segment.

  GpuStream uploads_;
  GpuStream copies_;  ///< It follows every kernel, so its end waits for all use of the above.
};

}  // namespace

std::unique_ptr<PacketSink> make_gpu_sink(const ArraySource& source, const StreamQueue& queue,
                                          const std::function<void()>& on_wait) {
  return std::make_unique<GpuSink>(source, queue, on_wait);
}

}  // namespace gpuwire::detail
