#include "publish/attachment.h"

#include <fmt/core.h>

#include <map>

#include "base/thread.h"

namespace gpuwire::detail {
namespace {

constexpr Duration kLongestWelcome = 20s;
/// Waking a core is most of a batch's delay, so a reader polls while batches come this often.
constexpr Duration kLongestSpin = 500us;

struct PublishedPools {
  std::mutex mutex;
  std::map<std::uint64_t, std::weak_ptr<BatchPool>> by_id;
};

PublishedPools& published_pools() {
  static PublishedPools pools;
  return pools;
}

std::shared_ptr<BatchPool> find_published_pool(std::uint64_t id) {
  PublishedPools& pools = published_pools();
  const std::scoped_lock lock(pools.mutex);
  const auto found = pools.by_id.find(id);
  return found != pools.by_id.end() ? found->second.lock() : nullptr;
}

ReaderChannel call_publisher(const std::string& name, Duration patience) {
  for (const TimePoint deadline = deadline_after(patience);; std::this_thread::sleep_for(10ms)) {
    if (std::optional<ReaderChannel> channel = ReaderChannel::connect(name))
      return std::move(*channel);
    if (Clock::now() < deadline) continue;
    throw Error(Layer::connection,
                fmt::format("no stream of this user publishes under the name '{}'", name),
                "Start one with --publish, in the same network namespace.");
  }
}

std::optional<Error> error_of(const ReaderEnd& last_message) {
  return last_message.layer
             ? std::optional(Error(*last_message.layer, last_message.message, last_message.advice))
             : std::nullopt;
}

}  // namespace

std::uint64_t list_published_pool(const std::shared_ptr<BatchPool>& pool) {
  PublishedPools& pools = published_pools();
  const std::scoped_lock lock(pools.mutex);
  std::erase_if(pools.by_id, [](const auto& each) { return each.second.expired(); });
  return pools.by_id.emplace(random_word(), pool).first->first;
}

/// The store of one batch.
class Attachment::HeldBatch final : public BatchStore {
 public:
  HeldBatch(std::shared_ptr<Attachment> owner, PublishedBatch batch, bool is_for_gpu)
      : owner_(std::move(owner)), batch_(std::move(batch)), is_for_gpu_(is_for_gpu) {}

  const PublishedBatch::Fixed& fixed() const { return batch_.fixed; }
  Traits traits() const override { return owner_->traits_; }
  Contents contents(std::uint32_t /*buffer*/) const override {
    const auto at = [&](PublishedBatch::Place place) {
      return owner_->memories_.at(place.memory) + place.offset;
    };
    return {at(fixed().data),       reinterpret_cast<std::uint8_t*>(at(fixed().mask)),
            at(fixed().overlapped), fixed().filled,
            &batch_.notes,          batch_.headers.data(),
            fixed().is_empty,       is_for_gpu_};
  }
  const GpuEvent* completion(std::uint32_t /*buffer*/) const override { return nullptr; }
  void release(std::uint32_t /*buffer*/, std::optional<CudaStream> stream) noexcept override {
    if (!fixed().is_empty) owner_->release(fixed().serial, stream);
  }
  void copy_to_host(std::uint32_t /*buffer*/, std::span<std::byte> to,
                    const void* from) const override {
    if (to.empty()) return;
    if (traits().kind != MemoryKind::device)
      return copy_now(to.data(), from, to.size(), std::nullopt);
    const GpuScope scope(traits().gpu);
    GpuEvent copied;
    cuda::copy(to.data(), from, to.size(), owner_->copies_->get());
    copied.record(owner_->copies_->get());
    copied.wait();
  }

 private:
  std::shared_ptr<Attachment> owner_;
  PublishedBatch batch_;
  bool is_for_gpu_;
};

Attachment::Attachment(const std::string& name, const ReaderHello& hello,
                       Duration wait_for_publisher)
    : name_(name),
      role_(hello.role),
      can_spin_(has_cores_to_spare()),
      channel_(call_publisher(name, wait_for_publisher)) {
  tell(ReaderMessageKind::hello, std::string(version()), hello);
  std::optional<ReaderChannel::Message> message;
  for (const TimePoint deadline = deadline_after(kLongestWelcome);
       !(message = channel_.receive());) {
    if (channel_.is_closed() || Clock::now() >= deadline)
      throw Error(Layer::connection, fmt::format("the publisher of '{}' does not answer", name),
                  "Check that it is running.");
    await(channel_.socket(), POLLIN, deadline);
  }
  if (message->kind == ReaderMessageKind::end) throw error_of(message->as<ReaderEnd>()).value();
  welcome_ = message->as<ReaderWelcome>();
  map_memory();
}

Attachment::~Attachment() = default;

void Attachment::map_memory() {
  if (role_ != ReaderRole::own) flags_.emplace(welcome_.flags, 0, 1, std::nullopt);
  traits_ = welcome_.traits;
  traits_.is_read_only = role_ != ReaderRole::own;
  if (channel_.peer() == getpid()) own_pool_ = find_published_pool(welcome_.pool_id);
  for (std::size_t i = 0; i < kPoolMemories; ++i) {
    const Buffer* const own = own_pool_ ? own_pool_->memory()[i] : nullptr;
    memories_[i] =
        own != nullptr ? own->data() : mappings_.emplace_back(welcome_.memories[i]).data();
  }
  if (!own_pool_) {
    traits_.gpu = mappings_.front().gpu();
    traits_.kind = traits_.gpu ? MemoryKind::device : MemoryKind::host;
  }
  if (!traits_.gpu) return;
  const GpuScope scope(traits_.gpu);
  copies_.emplace();
  releaser_ = start_thread("gw-release", {},
                           [this](const std::stop_token& stop) { release_when_done(stop); });
}

template <class... Parts>
void Attachment::tell(ReaderMessageKind kind, const Parts&... parts) {
  const std::scoped_lock lock(telling_);
  channel_.queue(kind, parts...);
  // The publisher always reads, unless it is frozen. What is left then goes with the next message.
  channel_.flush();
  for (int tries = 0; channel_.unsent_bytes() != 0 && tries < 10; ++tries) {
    await(channel_.socket(), POLLOUT, deadline_after(100ms));
    channel_.flush();
  }
}

void Attachment::release(std::uint64_t serial, std::optional<CudaStream> stream) noexcept {
  if (is_inherited()) return;
  try {
    if (stream && traits_.gpu) {
      const GpuScope scope(traits_.gpu);
      GpuEvent done;
      done.record(*stream);
      const std::scoped_lock lock(pending_mutex_);
      pending_.push_back({serial, std::move(done)});
      return has_pending_.notify_one();
    }
  } catch (const Error&) {
    // A stream that cannot take an event runs no more work on the buffer.
  }
  tell(ReaderMessageKind::release, serial);
}

void Attachment::release_when_done(const std::stop_token& stop) {
  const GpuScope scope(traits_.gpu);
  for (std::unique_lock lock(pending_mutex_);
       has_pending_.wait(lock, stop, [&] { return !pending_.empty(); });) {
    const PendingRelease first = std::move(pending_.front());
    pending_.pop_front();
    lock.unlock();
    Diagnostics().guard([&] { first.done.wait(); });
    tell(ReaderMessageKind::release, first.serial);
    lock.lock();
  }
}

void Attachment::end(std::optional<Error> error) {
  error_ = std::move(error);
  ended_ = true;
}

std::optional<Batch> Attachment::take_message(std::optional<CudaStream> stream) {
  while (const std::optional<ReaderChannel::Message> message = channel_.receive()) {
    if (message->kind == ReaderMessageKind::layout)
      layout_ = std::make_shared<BatchLayout>(message->as<BatchLayout>());
    if (message->kind == ReaderMessageKind::end) {
      const auto last_message = message->as<ReaderEnd>();
      counters_.skipped = last_message.skipped;
      end(error_of(last_message));
      return std::nullopt;
    }
    if (message->kind != ReaderMessageKind::batch) continue;
    const auto held = std::make_shared<HeldBatch>(shared_from_this(), message->as<PublishedBatch>(),
                                                  stream.has_value());
    has_asked_ = false;
    untaken_serial_ = held->fixed().serial + 1;
    counters_ = {counters_.batches + 1, held->fixed().skipped, Clock::now() - held->fixed().time};
    return BatchAccess::make(held, 0, held->fixed().header, layout_, stream);
  }
  if (channel_.is_closed())
    end(Error(Layer::connection, fmt::format("the publisher of '{}' has died", name_),
              "Start it again, and attach anew."));
  return std::nullopt;
}

/// The batches that wait in the socket of a reader that was detached have been given to others.
bool Attachment::is_detached() {
  if (!flags_ || std::atomic_ref(*flags_->data()).load() == std::byte{0}) return false;
  end(Error(
      Layer::connection,
      fmt::format("the publisher of '{}' has detached this reader, since it held the stream up for "
                  "longer than reader_timeout. Batches that it still holds have been overwritten",
                  name_),
      "Release batches sooner, attach as a monitor, or raise reader_timeout."));
  return true;
}

void Attachment::wait_for_message(TimePoint deadline) {
  {
    const std::scoped_lock lock(reading_);
    if (ended() || channel_.has_message()) return;
    if (role_ == ReaderRole::monitor && !std::exchange(has_asked_, true))
      tell(ReaderMessageKind::want);
  }
  const TimePoint start = Clock::now();
  pollfd socket{channel_.socket(), POLLIN, 0};
  const TimePoint spin_end = std::min(deadline, is_busy_ ? start + kLongestSpin : start);
  while (Clock::now() < spin_end) {
    if (poll(&socket, 1, 0) > 0) return;
    std::this_thread::yield();
  }
  // Another thread may take the message that ends this wait, so it is short.
  await(socket.fd, POLLIN, std::min(deadline, deadline_after(100ms)));
  if (deadline > start) is_busy_ = can_spin_ && Clock::now() - start < kLongestSpin;
}

void Attachment::wait(Duration timeout) noexcept {
  if (!is_inherited()) wait_for_message(deadline_after(timeout));
}

std::optional<Batch> Attachment::next(Duration timeout, std::optional<CudaStream> stream) noexcept {
  for (const TimePoint deadline = deadline_after(timeout); !ended();) {
    wait_for_message(deadline);
    const std::scoped_lock lock(reading_);
    try {
      if (ended()) break;
      if (is_detached()) break;
      if (std::optional<Batch> batch = take_message(stream)) return batch;
    } catch (const std::exception& failure) {
      end(as_error(failure));
    }
    if (Clock::now() >= deadline) break;
  }
  return std::nullopt;
}

void Attachment::leave() noexcept {
  if (is_inherited()) return;
  const std::scoped_lock lock(reading_);
  if (!ended_.exchange(true)) tell(ReaderMessageKind::leave, untaken_serial_);
}

std::optional<Error> Attachment::error() const {
  if (is_inherited()) return inherited_error();
  const std::scoped_lock lock(reading_);
  return error_;
}

ReaderCounters Attachment::counters() const {
  const std::scoped_lock lock(reading_);
  return counters_;
}

}  // namespace gpuwire::detail
