#include "transfer/channels/staging.h"

namespace gpuwire::detail {

Staging::Staging(Resources& resources, int gpu)
    : memory_(kBytes, {MemoryKind::host_pinned, gpu, "staging"}) {
  while (slots_.size() < kSlots) slots_.emplace_back(resources, gpu);
}

void Staging::begin(const Movement& movement) {
  movement_ = movement;
  planned_ = flowed_ = 0;
  // On a busy GPU each launch waits its turn, so what needs a kernel takes fewer and longer slots.
  const bool is_long = !movement.cursor.empty() &&
                       movement.cursor.bytes() > (std::size_t{2} << 20) &&
                       GpuCopy::needs_kernel(movement.cursor.group(), OtherMemory::staging);
  slots_in_use_ = is_long ? 2 : kSlots;
  slot_bytes_ = is_long ? kBytes / 2 : std::size_t{512} << 10;
}

iovec Staging::offer() {
  if (movement_.buffer != nullptr) return {};
  for (; !movement_.cursor.empty() && planned_ - flowed_ < slots_in_use_ &&
         slot(planned_).packer.done();
       ++planned_) {
    Slot& next = slot(planned_);
    const auto room =
        memory_.as<std::byte>().subspan(planned_ % slots_in_use_ * slot_bytes_, slot_bytes_);
    next.unmoved = room.first(
        next.packer.plan(movement_.cursor, room, OtherMemory::staging, movement_.direction));
    if (movement_.direction == Direction::out) next.packer.launch();
  }
  const Slot& next = slot(flowed_);
  if (flowed_ == planned_ || !next.packer.done()) return {};
  return {next.unmoved.data(), next.unmoved.size()};
}

void Staging::advance(std::size_t bytes) {
  Slot& next = slot(flowed_);
  next.unmoved = next.unmoved.subspan(bytes);
  if (bytes == 0 || !next.unmoved.empty()) return;
  ++flowed_;
  if (movement_.direction == Direction::out) return;
  // Each slot has its own stream, so only a lone one can take the signal along.
  const bool is_alone = flowed_ == 1 && has_all_flowed();
  next.packer.launch(is_alone ? std::exchange(movement_.signal, {}) : SignalStore{});
}

bool Staging::done() {
  GpuPacker& first = slots_.front().packer;
  const OtherMemory memory =
      movement_.is_buffer_on_gpu ? OtherMemory::device : OtherMemory::staging;
  if (movement_.buffer != nullptr &&
      !first.try_to_finish(movement_.cursor, movement_.buffer, memory, movement_.direction))
    return false;
  if (!has_all_flowed() ||
      !std::ranges::all_of(slots_, [](const Slot& each) { return each.packer.done(); }))
    return false;
  if (movement_.signal.word == nullptr) return true;
  first.launch(std::exchange(movement_.signal, {}));
  return false;
}

void Staging::abandon() noexcept {
  for (Slot& each : slots_) each.packer.abandon();
}

void StagingPool::reserve(Use use, int gpu, std::size_t count) {
  const std::scoped_lock growing(growing_);
  std::unique_lock lock(mutex_);
  Shelf& shelf = shelves_[{use, gpu}];
  shelf.free.reserve(kMost);
  while (shelf.all.size() < std::min(count, kMost)) {
    lock.unlock();
    const GpuScope scope(gpu);
    auto made = std::make_unique<Staging>(resources_, gpu);
    lock.lock();
    shelf.free.push_back(shelf.all.emplace_back(std::move(made)).get());
  }
}

Staging* StagingPool::try_to_take(Use use, int gpu) {
  const std::scoped_lock lock(mutex_);
  Shelf& shelf = shelves_[{use, gpu}];
  if (!shelf.free.empty()) {
    Staging* const taken = shelf.free.back();
    shelf.free.pop_back();
    return taken;
  }
  if (shelf.all.size() < kMost && Clock::now() >= shelf.next_growth) {
    shelf.next_growth = deadline_after(10ms);
    resources_.blocking_loop.defer(
        [=, this, count = shelf.all.size() + 1] { reserve(use, gpu, count); });
  }
  return nullptr;
}

void StagingPool::give_back(Use use, int gpu, Staging& staging) {
  const std::scoped_lock lock(mutex_);
  shelves_[{use, gpu}].free.push_back(&staging);
}

std::shared_ptr<StagingPool> make_staging_pool(Resources& resources) {
  return std::make_shared<StagingPool>(resources);
}

}  // namespace gpuwire::detail
