#include "stream/tx/transmitter.h"

#include <fmt/core.h>

#include "base/thread.h"

namespace gpuwire::detail {
namespace {

constexpr Duration kDirectTimeout = 100ms;
/// A sleep may overshoot by this much, so the last of the wait for a packet's time is a spin.
constexpr Duration kSpinBeforeTime = 200us;
/// Less will do where only the gaps count.
constexpr Duration kSpinBeforeTurn = 70us;
/// A NIC that schedules gets packets this long before their time.
constexpr Duration kLead = 1ms;
/// How long a queue that is ending waits for its next packet to leave: with a peer that is
/// connected and may only be pausing, and without one.
constexpr Duration kLongestPeerPause = 20s;
constexpr Duration kLongestStall = 1s;

}  // namespace

Transmitter::Transmitter(const std::string& interface, const QueueConfig& config,
                         std::shared_ptr<ChunkPool> chunks, std::unique_ptr<TxEngine> engine,
                         TxAccounts& accounts, Diagnostics& diagnostics)
    : name_(fmt::format("send queue {} of interface '{}'", config.id, interface)),
      direct_(config.poll_mode == PollMode::direct),
      core_(config.cpu_core),
      chunks_(std::move(chunks)),
      engine_(std::move(engine)),
      accounts_(accounts),
      diagnostics_(diagnostics),
      traits_(engine_->traits()),
      in_flight_(*chunks_, accounts, reaps_sent()),
      composer_(config, *chunks_, traits_),
      pacer_(traits_.paces ? 0 : config.pacing_mbps),
      header_bytes_(traits_.mac ? 0 : kPlainHeaderBytes),
      times_ns_(traits_.schedules ? chunks_->spec().capacity : 0) {
  engine_->use_staging(composer_.staging());
}

void Transmitter::start(const std::string& thread_name) {
  if (!direct_) thread_ = start_thread(thread_name, core_, [this] { run(); });
}

void Transmitter::run() {
  for (bool is_first = true;; is_first = false) {
    std::optional<std::uint32_t> index = is_first ? std::nullopt : chunks_->filled().try_pop();
    if (!index) {
      index = next_burst();
      if (!index) return;
      pacer_.resume(Clock::now());
    }
    process(*index);
  }
}

/// Waits for one, and reaps meanwhile.
std::optional<std::uint32_t> Transmitter::next_burst() {
  try {
    while (reaps_sent() && !in_flight_.empty() && chunks_->filled().empty()) reap({}, true);
  } catch (const std::exception& exception) {
    fail(exception);
  }
  return chunks_->filled().pop(kNever);
}

void Transmitter::process(std::uint32_t index) {
  try {
    if (!abandoned_) send_chunk(index);
    if (direct_ || abandoned_) drain({.deadline = deadline_after(kDirectTimeout)});
  } catch (const std::exception& exception) {
    fail(exception);
  }
  in_flight_.end_burst(index);
  if (accounts_.unsent.get() != unsent_at_review_ && !abandoned_ && Clock::now() >= next_review_)
    review(false);
}

void Transmitter::review(bool is_final) {
  next_review_ = deadline_after(Diagnostics::kReviewInterval);
  unsent_at_review_ = accounts_.unsent.get();
  Diagnostics notes;
  engine_->explain(notes);
  if (unsent_at_review_ != 0) {
    notes.warn(
        fmt::format("{} has left {} packets unsent, since they were refused or had no receiver",
                    name_, unsent_at_review_));
  }
  diagnostics_.review(&accounts_, notes.warnings(), is_final);
}

void Transmitter::fail(const std::exception& exception) {
  diagnostics_.fail(as_error(exception));
  close();
  abandon();
  in_flight_.settle_all();
}

void Transmitter::reap(const TxEngine::Dispatch& dispatch, bool waits) {
  while (!in_flight_.empty()) {
    const TxEngine::Reaped reaped = engine_->reap(dispatch, std::exchange(waits, false));
    if (reaped.count == 0) return;
    in_flight_.settle(reaped);
  }
}

void Transmitter::drain(const TxEngine::Dispatch& dispatch) {
  while (reaps_sent() && !in_flight_.empty()) reap(dispatch, true);
}

/// A driver may keep packets until more are sent, so it must leave chunks to send those from.
bool Transmitter::may_keep(std::uint32_t index) const {
  const ChunkPool::Spec& spec = chunks_->spec();
  const std::size_t most = spec.spare_chunks != 0 ? spec.spare_chunks : spec.chunks / 2;
  return !direct_ && in_flight_.held_besides(index) < most && engine_->can_keep();
}

void Transmitter::send_chunk(std::uint32_t index) {
  if (const GpuEvent* filling = chunks_->hold_of(index)) filling->wait();
  const ChunkPool::Chunk& chunk = (*chunks_)[index];
  remote_ = chunk.remote;
  if (remote_.kind != RemoteAccess::Kind::send && !traits_.is_rdma) return;
  const std::shared_ptr<const FlowTable> flows = flows_.get();
  for (std::size_t first = 0; first < chunk.count;) {
    const Composer::Ready ready = composer_.prepare(chunk, first, *flows);
    const bool goes_on = send_ready(index, first, ready);
    if (ready.is_staged) drain({.deadline = direct_ ? deadline_after(kDirectTimeout) : kNever});
    if (!goes_on) return;
    first += ready.packets.size();
  }
}

/// Sends in slices that are due together. Returns false once abandoned.
bool Transmitter::send_ready(std::uint32_t index, std::size_t first, const Composer::Ready& ready) {
  const ChunkPool::Chunk& chunk = (*chunks_)[index];
  const ChunkPool::Label* times = chunk.labels != nullptr ? chunk.labels + first : nullptr;
  TxEngine::Dispatch dispatch = ready.dispatch;
  dispatch.connection = chunk.connection;
  dispatch.remote_port = chunk.remote_port;
  dispatch.remote = &remote_;
  const bool schedules = times != nullptr && traits_.schedules;
  const std::int64_t lead_ns = schedules ? kLead.count() : 0;
  for (std::size_t i = 0; schedules && i < ready.packets.size(); ++i)
    times_ns_[i] = times[i].time_ns;
  for (std::size_t next = 0; next < ready.packets.size();) {
    const bool keeps_gaps = times != nullptr && chunk.keeps_gaps && !schedules;
    if (abandoned_ ||
        (keeps_gaps
             ? !wait_for_turn(times[next].time_ns)
             : times != nullptr && !wait_for_time(times[next].time_ns - lead_ns, kSpinBeforeTime)))
      return false;
    const std::int64_t now_ns = keeps_gaps         ? times[next].time_ns
                                : times != nullptr ? ns_since_1970() + lead_ns
                                                   : 0;
    std::size_t end = pacer_.is_on() || times != nullptr ? next : ready.packets.size();
    std::size_t bytes = 0;
    while (end == next || (end < ready.packets.size() && bytes < pacer_.slice_bytes() &&
                           (times == nullptr || times[end].time_ns <= now_ns))) {
      bytes += ready.packets[end++].size + header_bytes_;
    }
    if (pacer_.is_on()) {
      const TimePoint due = pacer_.admit(bytes, Clock::now());
      if (due > deadline_after(kSpinBeforeTime)) drain();
      if (alarm_.wait_until(due, [&] { return abandoned_.load(); })) return false;
    }
    if (direct_) dispatch.deadline = deadline_after(kDirectTimeout);
    while (next < end) {
      if (dispatch.headers != nullptr)
        dispatch.headers = ready.dispatch.headers + next * dispatch.header_stride;
      if (schedules) dispatch.times_ns = &times_ns_[next];
      dispatch.may_keep = !ready.is_staged && may_keep(index);
      const std::size_t sent = engine_->send(ready.packets.subspan(next, end - next), dispatch);
      in_flight_.add(index, first + next, sent, reaps_sent() || dispatch.may_keep);
      reap(dispatch);
      const std::size_t after = std::min(next + sent + 1, end);  // Steps over one that was refused.
      for (; traits_.is_rdma && next < after; ++next) remote_.pass(ready.packets[next]);
      next = after;
      if (abandoned_) return false;
    }
  }
  return true;
}

bool Transmitter::wait_for_turn(std::int64_t time_ns) {
  const std::int64_t gap_ns = time_ns - std::exchange(last_turn_ns_, time_ns);
  if (!wait_for_time(std::max(time_ns, last_departure_ns_ + gap_ns / 2), kSpinBeforeTurn))
    return false;
  last_departure_ns_ = ns_since_1970();
  return true;
}

bool Transmitter::wait_for_time(std::int64_t time_ns, Duration spin) {
  // In short sleeps, since the system's clock may be set meanwhile.
  for (std::int64_t now_ns = ns_since_1970(); now_ns < time_ns && !abandoned_;
       now_ns = ns_since_1970()) {
    const Duration sleep = std::min<Duration>(Duration(time_ns - now_ns) - spin, 100ms);
    if (sleep > 0ns && reaps_sent() && !in_flight_.empty()) {
      drain();
      continue;
    }
    if (sleep > 0ns) alarm_.wait_until(deadline_after(sleep), [&] { return abandoned_.load(); });
  }
  return !abandoned_;
}

void Transmitter::close() {
  chunks_->filled().close();
  chunks_->free().close();
}

void Transmitter::abandon() {
  abandoned_ = true;
  engine_->interrupt();
  alarm_.notify();
}

bool Transmitter::send_backlog(TimePoint deadline) {
  std::pair<std::uint64_t, std::optional<std::size_t>> seen;
  for (TimePoint changed_at = Clock::now();;) {
    const bool is_flushed = flush(deadline_after(1ms));
    const std::optional<std::size_t> backlog = engine_->connected_backlog();
    if (is_flushed && backlog.value_or(0) == 0) return true;
    const TimePoint now = Clock::now();
    const std::pair progress(accounts_.packets.get() + accounts_.unsent.get(), backlog);
    if (std::exchange(seen, progress) != progress) changed_at = now;
    if (now >= deadline || now - changed_at >= (backlog ? kLongestPeerPause : kLongestStall))
      return is_flushed;
    if (is_flushed) std::this_thread::sleep_for(1ms);
  }
}

void Transmitter::finish(TimePoint deadline) {
  if (std::exchange(finished_, true)) return;
  if (!send_backlog(deadline)) abandon();
  thread_ = {};
  const std::scoped_lock turn(direct_turn_);
  abandoned_ = true;
  // A burst that was submitted just as the queue closed has missed the thread.
  while (const auto index = chunks_->filled().try_pop()) process(*index);

  engine_->close();
  review(true);
}

std::optional<TxBurst> Transmitter::acquire(Duration timeout) noexcept {
  if (chunks_->filled().closed()) return std::nullopt;
  std::optional<std::uint32_t> index = chunks_->free().try_pop();
  if (!index) index = chunks_->free().pop(deadline_after(timeout));
  if (!index) return std::nullopt;
  return TxBurst(chunks_, *index);
}

bool Transmitter::submit(TxBurst burst, std::optional<CudaStream> stream) noexcept {
  if (burst.pool_ != chunks_ || chunks_->filled().closed()) return false;
  try {
    if (stream) chunks_->hold_for(burst.chunk_, *stream);
  } catch (const Error&) {
    return false;
  }
  burst.pool_.reset();
  ++submitted_;
  if (!direct_) {
    chunks_->filled().push(burst.chunk_);
    return true;
  }
  const std::scoped_lock turn(direct_turn_);
  if (pacer_.is_on()) pacer_.resume(Clock::now());
  const std::uint64_t unsent = accounts_.unsent.get();
  process(burst.chunk_);
  return accounts_.unsent.get() == unsent;
}

bool Transmitter::flush(TimePoint deadline) {
  return in_flight_.wait_until_counted(submitted_, deadline);
}

}  // namespace gpuwire::detail
