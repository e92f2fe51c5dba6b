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
      scratch_(scratch),
      request_(session.request(size)),
      inline_request_(inline_session.request(size)) {
  pieces_.reserve(size);
}

void Proxy::describe(device::Channel& channel) const {
  channel.size_bits = size_bits_;
  channel.entries = memory_.as<std::uint64_t>().data();
  channel.done = &memory_.as<std::uint64_t>().back();
}

std::uint64_t Proxy::load(unsigned word) const {
  // Pairs with the fence in device::ring().
  return std::atomic_ref(
             memory_.as<std::uint64_t>()[(head_ & (size_ - 1)) * layout::kEntryWords + word])
      .load(std::memory_order_acquire);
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

std::optional<TransferStatus> Proxy::drain() {
  pieces_.clear();
  bool is_inline = false;
  std::uint64_t bytes = 0;
  std::optional<Signal> signal;
  while (!signal && pieces_.size() < size_) {
    std::optional<Entry> entry = peek();
    if (!entry) break;
    const bool has_data = entry->piece.bytes <= device::kInlineBytes;
    if (!pieces_.empty() && has_data != is_inline) break;
    is_inline = has_data;
    entry->piece.local_offset = is_inline ? pieces_.size() * device::kInlineBytes : entry->source;
    if (is_inline)
      std::memcpy(scratch_ + entry->piece.local_offset, &entry->source, device::kInlineBytes);
    pieces_.push_back(entry->piece);
    bytes += entry->piece.bytes;
    signal = entry->signal;
    ++head_;
  }
  if (pieces_.empty()) return std::nullopt;

  Request& request = is_inline ? inline_request_ : request_;
  // A request with a signal takes one channel. For a long one, all of them repay a round trip.
  if (constexpr std::uint64_t kLong = 1 << 20; signal && bytes > kLong) {
    request.write(pieces_);
    if (request.wait() != TransferStatus::done) return request.poll();
    pieces_.clear();
  }
  request.write(pieces_, {.signal = signal});
  if (request.wait() != TransferStatus::done) return request.poll();
  // Pairs with the acquiring load in device::detail::await_done().
  std::atomic_ref(memory_.as<std::uint64_t>().back()).store(head_, std::memory_order_release);
  return TransferStatus::done;
}

}  // namespace gpuwire::detail
