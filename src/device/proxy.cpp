#include "device/proxy.h"

#include <atomic>
#include <bit>
#include <cstring>

namespace gpuwire::detail {

namespace layout = device::detail;

Proxy::Proxy(const Session& session, const Session& inline_session, std::byte* scratch, int gpu,
             std::size_t size)
    : size_(size),
      size_bits_(std::countr_zero(size)),
      memory_((size + 2) * layout::kEntryWords * sizeof(std::uint64_t),
              {MemoryKind::host_pinned, gpu, "a kernel's queue"}),
      scratch_(scratch) {
  while (pending_requests_.size() < kFlights)
    pending_requests_.push_back({session.request(size), inline_session.request(size)});
  pieces_.reserve(size);
}

void Proxy::describe(device::Channel& channel) const {
  channel.size_bits = size_bits_;
  channel.entries = memory_.as<std::uint64_t>().data();
  channel.done = &memory_.as<std::uint64_t>().back();
}

std::uint64_t& Proxy::word_of(std::uint64_t ticket, unsigned word) const {
  return memory_.as<std::uint64_t>()[(ticket & (size_ - 1)) * layout::kEntryWords + word];
}

std::uint64_t Proxy::load(unsigned word) const {
  // Pairs with the fence in device::ring().
  return std::atomic_ref(word_of(head_, word)).load(std::memory_order_acquire);
}

std::optional<Proxy::Entry> Proxy::peek() {
  if (head_ == rung_) {
    const std::uint64_t count = load(layout::kDoorbell) - ((head_ + 1) << layout::kRunBits);
    if (count == 0 || count > size_) return std::nullopt;
    rung_ += count;
  }
  const std::uint64_t lap = ((head_ >> size_bits_) + 1) << layout::kLapShift;
  std::array<std::uint64_t, layout::kDoorbell> words{};
  for (unsigned i = 0; i < words.size(); ++i) {
    words[i] = load(i) ^ lap;
    if (words[i] > layout::kValueBits) return std::nullopt;  // It is still on its way.
  }
  const std::uint64_t rest = words[layout::kRest];
  Entry entry{words[layout::kSource] | rest << layout::kLapShift,
              {0, words[layout::kRemoteOffset], words[layout::kBytes]},
              {}};
  if ((rest & layout::kHasSignal) != 0) {
    entry.signal = {words[layout::kSignalOffset],
                    words[layout::kSignalValue] | rest >> 8 << layout::kLapShift};
  }
  return entry;
}

TransferStatus Proxy::retire(Duration timeout) {
  for (; retired_ != started_; ++retired_) {
    const PendingRequest& oldest = pending_requests_[retired_ % kFlights];
    const TransferStatus status = oldest.used->wait(timeout);
    if (status != TransferStatus::done) return status;
    // Pairs with the acquiring load in device::detail::await_done().
    std::atomic_ref(memory_.as<std::uint64_t>().back())
        .store(oldest.end, std::memory_order_release);
  }
  return TransferStatus::done;
}

Proxy::Batch Proxy::gather() {
  // A batch this long is worth starting before the rest of the queue has been read.
  constexpr std::uint64_t kMostBytes = std::uint64_t{256} << 20;
  constexpr std::uint64_t kReadAhead = 8;
  const std::uint64_t scratch_start = started_ % kFlights * size_ * device::kInlineBytes;
  Batch batch;
  for (pieces_.clear(); !batch.signal && pieces_.size() < size_ && batch.bytes < kMostBytes;
       ++head_) {
    std::optional<Entry> entry = peek();
    if (!entry) break;
    const bool is_inline = entry->piece.bytes <= device::kInlineBytes;
    if (!pieces_.empty() && is_inline != batch.is_inline) break;
    if (!entry->signal) __builtin_prefetch(&word_of(head_ + kReadAhead, 0));
    entry->piece.local_offset =
        is_inline ? scratch_start + pieces_.size() * device::kInlineBytes : entry->source;
    if (is_inline)
      std::memcpy(scratch_ + entry->piece.local_offset, &entry->source, device::kInlineBytes);
    pieces_.push_back(entry->piece);
    batch = {is_inline, batch.bytes + entry->piece.bytes, entry->signal};
  }
  return batch;
}

std::optional<TransferStatus> Proxy::drain() {
  const TransferStatus earlier = retire(0ns);
  if (earlier != TransferStatus::done && earlier != TransferStatus::pending) return earlier;
  if (started_ - retired_ == kFlights) return TransferStatus::done;
  const Batch batch = gather();
  if (pieces_.empty())
    return earlier == TransferStatus::pending ? std::optional(TransferStatus::done) : std::nullopt;

  PendingRequest& pending_request = pending_requests_[started_ % kFlights];
  pending_request.used =
      batch.is_inline ? &pending_request.inline_request : &pending_request.request;
  pending_request.end = head_;
  if (batch.signal) {
    // A request with a signal takes one channel. For a long one, all of them repay a round trip.
    constexpr std::uint64_t kLong = 1 << 20;
    if (batch.bytes > kLong) {
      pending_request.used->write(pieces_, {.data_ready = true});
      if (pending_request.used->wait() != TransferStatus::done) return pending_request.used->poll();
      pieces_.clear();
    }
    if (const TransferStatus status = retire(Duration::max()); status != TransferStatus::done)
      return status;
  }
  pending_request.used->write(pieces_, {.data_ready = true, .signal = batch.signal});
  ++started_;
  return TransferStatus::done;
}

}  // namespace gpuwire::detail
