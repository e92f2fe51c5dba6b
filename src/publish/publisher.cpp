#include "publish/publisher.h"

#include <fmt/core.h>
#include <sys/eventfd.h>

#include <cmath>
#include <list>
#include <map>

#include "base/files.h"
#include "base/thread.h"
#include "publish/attachment.h"

namespace gpuwire::detail {
namespace {

/// A monitor takes one batch at a time, but a loop still holds the last when it asks for the next.
constexpr std::size_t kBuffersOfMonitor = 2;
/// Empty batches take no buffer, so only this bounds how far a lossless reader falls behind.
constexpr std::size_t kMostUnsentBytes = 1 << 20;
constexpr Duration kReviewEvery = 50ms;

/// What readers of a stretch may hold that has already left the history.
std::size_t spare_history_of(std::size_t history) {
  return history / 4 + 2;
}

/// The time just after a batch's last sample, if its rate is known.
std::optional<std::int64_t> end_ns_of(const Batch& batch) {
  const double rate = BatchAccess::header(batch).indices_per_second;
  if (!batch.time() || rate <= 0) return std::nullopt;
  return time_ns_of(batch) + std::llround(1e9 * BatchAccess::layout(batch).format.grid.rows / rate);
}

/// A batch whose buffer goes back when the last reader and the history have let go of it.
struct SharedBatch {
  std::uint64_t serial = 0;
  std::shared_ptr<const Batch> batch;
};

struct Subscriber {
  bool is_lossless() const {
    return hello && (hello->role == ReaderRole::lossless || hello->role == ReaderRole::own);
  }
  bool has_role(ReaderRole role) const { return hello && hello->role == role; }

  ReaderChannel channel;
  std::optional<ReaderHello> hello{};
  std::optional<SharedMemory> flags{};
  std::map<std::uint64_t, std::shared_ptr<const Batch>> held{};  ///< By serial number.
  std::shared_ptr<const BatchLayout> layout{};                   ///< The last that it was sent.
  std::optional<SharedBatch> before_start{};  ///< The latest that begins before its stretch does.
  std::uint64_t skipped = 0;
  bool wants = false;
  bool has_ended = false;  ///< It gets no more batches.
  TimePoint progress = Clock::now();
};

class Publisher final : public BatchSource {
 public:
  Publisher(Stage& stage, std::string name)
      : stage_(stage),
        pool_(stage.pool()),
        config_(stage.spec().config),
        name_(std::move(name)),
        history_size_(history_batches_of(config_)),
        timeout_(from_seconds(config_.reader_timeout)),
        waits_for_readers_(!stage.spec().is_live),
        listener_(ReaderChannel::listen(name_)),
        bell_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
        welcome_{.traits = pool_.traits(),
                 .pool_id = list_published_pool(pool_.shared_from_this())} {
    for (std::size_t i = 0; const Buffer* memory : pool_.memory())
      welcome_.memories[i++] =
          memory != nullptr ? ExportedBuffer(*memory, pool_.spec().placement) : ExportedBuffer();
    server_ = start_thread("gw-readers", {}, [this](const std::stop_token& stop) {
      stage_.diagnostics().guard([&] { serve(stop); });
    });
    pump_ = start_thread("gw-publish", {}, [this](const std::stop_token& stop) {
      stage_.diagnostics().guard([&] { pump(stop); });
    });
  }
  Publisher(const Publisher&) = delete;
  Publisher& operator=(const Publisher&) = delete;

  /// Readers get the rest of the stream for as long as they keep taking it.
  ~Publisher() override {
    if (own_) own_->leave();
    std::unique_lock lock(mutex_);
    is_closing_ = true;
    changed_.notify_all();
    pump_.request_stop();
    lock.unlock();
    pump_.join();
    lock.lock();
    while (
        std::ranges::any_of(subscribers_, [&](const Subscriber& each) { return is_awaited(each); }))
      changed_.wait_for(lock, kReviewEvery);
    lock.unlock();
    server_.request_stop();
    ring();
  }

  std::optional<Batch> next(Duration timeout, std::optional<CudaStream> stream) noexcept override {
    Attachment* const own = attach();
    return own != nullptr ? own->next(timeout, stream) : std::nullopt;
  }
  void wait(Duration timeout) noexcept override {
    if (Attachment* const own = attach()) own->wait(timeout);
  }
  bool ended() const override {
    const std::scoped_lock lock(attaching_);
    return own_ ? own_->ended() : is_finished_ && published_ == 0;
  }
  bool is_drained() const override { return is_finished_; }
  std::optional<Error> error() const override {
    const std::scoped_lock lock(attaching_);
    return own_ ? own_->error() : pool_.error();
  }

 private:
  /// An application that only publishes takes no batches, so it attaches with its first call.
  Attachment* attach() noexcept {
    const std::scoped_lock lock(attaching_);
    if (own_) return own_.get();
    stage_.diagnostics().guard([&] {
      own_ = share_unless_inherited(
          std::make_unique<Attachment>(name_, ReaderHello{ReaderRole::own}, 0s));
      if (const std::uint64_t missed = own_->welcome().missed) {
        stage_.diagnostics().warn(
            fmt::format("reorder '{}' published {} batches before its own application took any, "
                        "which starts after them",
                        config_.name, missed));
      }
    });
    return own_.get();
  }

  void ring() const { eventfd_write(bell_.get(), 1); }

  /// Whether the publisher may not go yet. Another process loses device memory when it does.
  bool is_awaited(const Subscriber& each) const {
    const bool needs_memory = welcome_.traits.kind == MemoryKind::device && !each.held.empty();
    return each.channel.peer() != getpid() && (each.channel.unsent_bytes() != 0 || needs_memory) &&
           Clock::now() - each.progress < timeout_;
  }

  void pump(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (!pool_.ended() && !pool_.error()) {
      changed_.wait(lock, [&] {
        return is_closing_ ||
               (!waits_for_readers_ && std::ranges::none_of(subscribers_, is_far_behind));
      });
      lock.unlock();
      std::optional<Batch> batch = pool_.next(kReviewEvery, std::nullopt);
      lock.lock();
      if (!batch && stop.stop_requested()) break;
      if (batch) lend({published_++, std::make_shared<const Batch>(std::move(*batch))});
    }
    is_finished_ = true;
    for (Subscriber& each : subscribers_) {
      each.progress = Clock::now();
      if (each.hello) finish(each);
    }
    flush_all();
  }

  static bool is_far_behind(const Subscriber& each) {
    return each.is_lossless() && !each.has_ended && each.channel.unsent_bytes() > kMostUnsentBytes;
  }

  // All that follows needs `mutex_`, but for serve().

  void lend(const SharedBatch& lent) {
    history_.push_back(lent);
    const std::size_t room = history_size_ + spare_history_of(history_size_);
    // Until the stage's own application comes, half of the buffers wait for it.
    const std::size_t own_buffers =
        pool_.spec().buffers - reserved_buffers_of(config_) - config_.open_batches;
    const std::size_t kept = std::max(history_size_, has_own_reader_ ? 0 : own_buffers / 2);
    while (!history_.empty() &&
           (history_.size() > kept ||
            (count_held_past() != 0 && history_.size() + count_held_past() > room)))
      history_.pop_front();
    for (Subscriber& each : subscribers_) {
      if (!each.hello || each.has_ended) continue;
      if (each.has_role(ReaderRole::stretch)) {
        offer_to_stretch(each, lent, history_.empty() && count_held_past() >= room);
      } else if (each.is_lossless() || (each.wants && each.held.size() < kBuffersOfMonitor)) {
        give(each, lent);
      } else {
        ++each.skipped;
      }
    }
    flush_all();
  }

  /// The batches that readers of stretches hold, and the history no longer does.
  std::size_t count_held_past() const {
    const std::uint64_t oldest = history_.empty() ? published_.load() : history_.front().serial;
    std::uint64_t first = oldest;
    std::uint64_t end = 0;
    std::size_t count = 0;
    for (const Subscriber& each : subscribers_) {
      if (!each.has_role(ReaderRole::stretch) || each.held.empty()) continue;
      first = std::min(first, each.held.begin()->first);
      end = std::max(end, std::min(oldest, each.held.rbegin()->first + 1));
      count += each.held.size();
    }
    return end > first ? std::min<std::size_t>(count, end - first) : 0;
  }

  void offer_to_stretch(Subscriber& each, const SharedBatch& lent, bool has_no_room) {
    const std::int64_t time_ns = time_ns_of(*lent.batch);
    const std::optional<std::int64_t> end_ns = end_ns_of(*lent.batch);
    if (end_ns && *end_ns <= each.hello->start_ns) return;
    if (!end_ns && time_ns <= each.hello->start_ns) {
      each.before_start = lent;
    } else if (time_ns >= each.hello->end_ns) {
      finish(each);
    } else if (has_no_room || each.channel.unsent_bytes() > 64 * kMostUnsentBytes) {
      ++each.skipped;
    } else {
      give_first_of_stretch(each);
      give(each, lent);
    }
    if (end_ns >= each.hello->end_ns) finish(each);
  }

  /// Without a rate, only a later batch, or the end, shows that this is the one in which the
  /// stretch starts.
  void give_first_of_stretch(Subscriber& each) {
    if (const auto first = std::exchange(each.before_start, std::nullopt)) give(each, *first);
  }

  void give(Subscriber& each, const SharedBatch& lent) {
    const Batch& batch = *lent.batch;
    if (const auto& layout = BatchAccess::share_layout(batch);
        std::exchange(each.layout, layout) != layout)
      each.channel.queue(ReaderMessageKind::layout, *layout);
    const BatchStore::Contents contents = BatchAccess::contents(batch);
    const auto place = [&](std::uint32_t memory, const void* at) {
      if (at == nullptr) return PublishedBatch::Place{};
      return PublishedBatch::Place{memory,
                                   static_cast<std::uint64_t>(static_cast<const std::byte*>(at) -
                                                              pool_.memory()[memory]->data())};
    };
    each.channel.queue(
        ReaderMessageKind::batch,
        PublishedBatch{{lent.serial, each.skipped, Clock::now(), BatchAccess::header(batch),
                        place(contents.is_empty ? 2 : 0, contents.data), place(1, contents.mask),
                        place(3, contents.overlapped), contents.filled, contents.is_empty},
                       *contents.notes,
                       {batch.headers().begin(), batch.headers().end()}});
    each.wants = false;
    if (each.held.empty() && !is_far_behind(each) && !contents.is_empty)
      each.progress = Clock::now();
    if (!contents.is_empty) each.held.emplace(lent.serial, lent.batch);
  }

  void finish(Subscriber& each, std::optional<Error> error = std::nullopt) {
    if (std::exchange(each.has_ended, true)) return;
    if (!error) give_first_of_stretch(each);
    if (!error && is_finished_) error = stage_.diagnostics().error();
    if (!error && is_finished_) error = pool_.error();
    each.channel.queue(ReaderMessageKind::end,
                       error
                           ? ReaderEnd{each.skipped, error->layer(), error->what(), error->advice()}
                           : ReaderEnd{each.skipped, std::nullopt, {}, {}});
  }

  void flush_all() {
    bool has_rest = false;
    for (Subscriber& each : subscribers_) {
      each.channel.flush();
      has_rest |= each.channel.unsent_bytes() != 0;
    }
    if (has_rest) ring();
  }

  void greet(Subscriber& each, const ReaderChannel::Message& message) {
    if (const auto theirs = message.as<std::string>(); theirs != version()) {
      return finish(each, Error(Layer::version,
                                fmt::format("the publisher of '{}' is gpuwire {}, and this is {}",
                                            name_, version(), theirs),
                                "Use one release for both."));
    }
    std::string skipped_version;
    ReaderHello hello;
    ReaderMessageCodec<true> codec(message.body);
    codec(skipped_version, hello);
    const auto monitors = std::ranges::count_if(
        subscribers_, [](const Subscriber& other) { return other.has_role(ReaderRole::monitor); });
    if (hello.role == ReaderRole::monitor && monitors >= config_.monitors)
      return finish(each, Error(Layer::connection,
                                fmt::format("'{}' already has {} monitors", name_, monitors),
                                "Raise the stage's `monitors`."));
    ReaderWelcome welcome = welcome_;
    welcome.flags = each.flags.emplace(1, std::nullopt).name();
    welcome.missed = published_ - history_.size();
    welcome.oldest_ns = history_.empty() ? INT64_MAX : time_ns_of(*history_.front().batch);
    if (hello.last_ns != 0 && !history_.empty()) {
      const Batch& newest = *history_.back().batch;
      hello.start_ns = end_ns_of(newest).value_or(time_ns_of(newest)) - hello.last_ns;
    }
    each.hello = hello;
    each.channel.queue(ReaderMessageKind::welcome, welcome);
    has_own_reader_ |= hello.role == ReaderRole::own;
    waits_for_readers_ = false;
    for (const SharedBatch& lent : history_) {
      if (hello.role == ReaderRole::own) give(each, lent);
      if (hello.role == ReaderRole::stretch && !each.has_ended) offer_to_stretch(each, lent, false);
    }
    if (is_finished_ || hello.last_ns != 0) finish(each);
  }

  /// Returns whether the reader is still there.
  bool try_to_read_from(Subscriber& each) {
    const std::size_t unsent = each.channel.unsent_bytes();
    try {
      while (const std::optional<ReaderChannel::Message> message = each.channel.receive()) {
        if (message->kind == ReaderMessageKind::hello && !each.hello) greet(each, *message);
        if (message->kind == ReaderMessageKind::want) each.wants = true;
        if (message->kind == ReaderMessageKind::release &&
            each.held.erase(message->as<std::uint64_t>()) != 0)
          each.progress = Clock::now();
        if (message->kind != ReaderMessageKind::leave) continue;
        each.has_ended = true;
        each.before_start.reset();
        each.held.erase(each.held.lower_bound(message->as<std::uint64_t>()), each.held.end());
      }
    } catch (const Error& error) {
      finish(each, error);
    }
    each.channel.flush();
    if (each.channel.unsent_bytes() < unsent) each.progress = Clock::now();
    return !each.channel.is_closed();
  }

  /// The reader that has kept the stream from going on, or the history from being kept, for too
  /// long.
  Subscriber* find_stalled() {
    if (!stage_.spec().is_live) return nullptr;
    const bool is_held_up = !pool_.has_free() || std::ranges::any_of(subscribers_, is_far_behind);
    if (!is_held_up) flowing_ = Clock::now();
    Subscriber* worst = nullptr;
    for (Subscriber& each : subscribers_) {
      const auto weight = [](const Subscriber& one) {
        return std::pair(is_far_behind(one), one.held.size());
      };
      if (each.is_lossless() && (worst == nullptr || weight(each) > weight(*worst))) worst = &each;
      if (each.has_role(ReaderRole::stretch) && !each.held.empty() &&
          count_held_past() > spare_history_of(history_size_) &&
          Clock::now() - each.progress > timeout_)
        return &each;
    }
    const bool has_stalled = worst != nullptr && !worst->has_role(ReaderRole::own) &&
                             (!worst->held.empty() || is_far_behind(*worst)) &&
                             Clock::now() - std::max(worst->progress, flowing_) > timeout_;
    return has_stalled ? worst : nullptr;
  }

  void detach(Subscriber& stalled) {
    const int process = stalled.channel.peer();
    stage_.diagnostics().warn(fmt::format(
        "reorder '{}' has detached the reader '{}', process {}, which released no batch for {} s",
        config_.name, first_line(fmt::format("/proc/{}/comm", process)), process,
        config_.reader_timeout));
    std::atomic_ref(*stalled.flags->data()).store(std::byte{1});
    subscribers_.remove_if([&](const Subscriber& each) { return &each == &stalled; });
    flowing_ = Clock::now();
  }

  void serve(const std::stop_token& stop) {
    for (std::vector<pollfd> polled; !stop.stop_requested();) {
      poll(polled.data(), polled.size(), polled.empty() ? 0 : static_cast<int>(kReviewEvery / 1ms));
      const std::scoped_lock lock(mutex_);
      std::size_t next = 0;
      const auto due = [&] { return next >= polled.size() || polled[next++].revents != 0; };
      if (eventfd_t rings = 0; due()) eventfd_read(bell_.get(), &rings);
      const bool has_caller = due();
      subscribers_.remove_if([&](Subscriber& each) { return due() && !try_to_read_from(each); });
      if (std::optional<ReaderChannel> caller =
              has_caller ? ReaderChannel::accept(listener_.get()) : std::nullopt)
        subscribers_.push_back({std::move(*caller)});
      if (Subscriber* const stalled = find_stalled()) detach(*stalled);
      changed_.notify_all();
      polled = {{bell_.get(), POLLIN, 0}, {listener_.get(), POLLIN, 0}};
      for (const Subscriber& each : subscribers_)
        polled.push_back(
            {each.channel.socket(),
             static_cast<short>(POLLIN | (each.channel.unsent_bytes() != 0 ? POLLOUT : 0)), 0});
    }
  }

  Stage& stage_;
  BatchPool& pool_;
  const ReorderConfig& config_;
  const std::string name_;
  const std::size_t history_size_;
  const Duration timeout_;

  mutable std::mutex attaching_;
  std::shared_ptr<Attachment> own_;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool waits_for_readers_;  ///< A capture loses nothing, so it waits for the first.
  FileDescriptor listener_;
  FileDescriptor bell_;  ///< Wakes the server when a socket has more to send.
  ReaderWelcome welcome_;
  std::list<Subscriber> subscribers_;
  std::deque<SharedBatch> history_;
  std::atomic<std::uint64_t> published_{0};
  std::atomic<bool> is_finished_{false};
  bool is_closing_ = false;
  bool has_own_reader_ = false;
  TimePoint flowing_ = Clock::now();  ///< When the stream was last seen not to be held up.

  std::jthread server_;
  std::jthread pump_;
};

}  // namespace

std::size_t reserved_buffers_of(const ReorderConfig& stage) {
  const std::size_t history = history_batches_of(stage);
  return history + spare_history_of(history) + kBuffersOfMonitor * stage.monitors;
}

void publish(Stage& stage) {
  std::string name = stage.spec().config.publish;
  if (name.empty()) name = fmt::format("{:016x}", random_word());
  stage.set_output(std::make_unique<Publisher>(stage, name), name);
}

}  // namespace gpuwire::detail
