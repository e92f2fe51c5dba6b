#include "bench/write/ping_pong_runner.h"

#include <fmt/core.h>

#include <atomic>
#include <thread>

#include "base/thread.h"
#include "bench/write/write_kernels.h"
#include "measure/interrupt.h"

namespace gpuwire::detail {
namespace {

using device::Result;

constexpr std::size_t kRelayFlag = 256;

std::atomic_ref<std::uint64_t> word_at(std::byte* address) {
  return std::atomic_ref(*reinterpret_cast<std::uint64_t*>(address));
}

bool should_stop(Pair& pair) {
  Diagnostics failure;
  failure.guard([&] { pair.link().check(); });
  return interrupted() || failure.error().has_value();
}

class HostPort {
 public:
  /// With a `bare_flag` it only stores there.
  HostPort(const PingPong& plan, Pair& pair, std::span<Request> requests, std::byte* bare_flag,
           PingPongResult& result)
      : plan_(plan), pair_(pair), requests_(requests), bare_flag_(bare_flag), result_(result) {
    for (std::uint64_t at = 0; at < plan.writes * plan.stride(); at += plan.stride())
      pieces_.push_back({plan.outbox() + at, at, plan.bytes});
  }

  static unsigned rank() { return 0; }
  static unsigned size() { return 1; }
  static void sync() {}
  static void prepare(std::uint64_t) {}
  static std::uint64_t now() { return Clock::now().time_since_epoch().count(); }
  void add_wrong(std::uint64_t count) const { *plan_.wrong_words += count; }
  Result status() const { return should_stop(pair_) ? Result::cancelled : Result::ok; }

  Result post(std::uint64_t turn) {
    if (bare_flag_ != nullptr) {
      word_at(bare_flag_).store(turn, std::memory_order_release);
      return Result::ok;
    }
    // Two requests take turns, since the answer can arrive before the last request is known to be
    // done.
    Request& request = requests_[turn % 2];
    if (to_result(request.wait()) != Result::ok) return Result::failed;
    return to_result(
        request.write(pieces_, {.data_ready = true, .signal = Signal{plan_.signal(), turn}}));
  }

  Result flush() {
    return to_result(requests_[0].wait()) == Result::ok ? to_result(requests_[1].wait())
                                                        : Result::failed;
  }

  Result wait(std::uint64_t turn, std::uint64_t timeout_ns) const {
    constexpr unsigned kPolls = 1024;
    constexpr std::uint64_t kYieldAfterNs = 5'000;
    constexpr std::uint64_t kStatusAfterNs = 200'000;
    const auto signal = word_at(plan_.memory + plan_.signal());
    for (std::uint64_t start = 0;;) {
      for (unsigned i = 0; i < kPolls; ++i) {
        // Pairs with the release of whoever stores the signal.
        if (signal.load(std::memory_order_acquire) >= turn) return Result::ok;
      }
      const std::uint64_t time = now();
      if (start == 0) start = time;
      if (time - start >= timeout_ns) return Result::timeout;
      if (time - start > kStatusAfterNs && should_stop(pair_)) return Result::cancelled;
      if (time - start > kYieldAfterNs) std::this_thread::yield();
    }
  }

  void announce(PingPongOutcome::Phase phase) {
    if (phase == PingPongOutcome::timing) start_ = Clock::now();
    if (phase == PingPongOutcome::timed) result_.host_seconds = to_seconds(Clock::now() - start_);
  }

 private:
  Result to_result(TransferStatus status) {
    if (status == TransferStatus::done || status == TransferStatus::pending) return Result::ok;
    result_.status = status;
    return Result::failed;
  }

  const PingPong& plan_;
  Pair& pair_;
  std::span<Request> requests_;
  std::byte* bare_flag_;
  PingPongResult& result_;
  std::vector<Piece> pieces_;
  TimePoint start_ = Clock::now();
};

/// The bare form of a proxy: it copies one flag to another.
class Relay {
 public:
  Relay(std::byte* from, std::byte* to)
      : thread_(start_thread("gw-relay", {}, [this, from, to] {
          std::uint64_t seen = 0;
          for (bool last = false; !last;) {
            last = stopping_.load(std::memory_order_acquire);
            const std::uint64_t value = word_at(from).load(std::memory_order_acquire);
            if (value != seen) word_at(to).store(seen = value, std::memory_order_release);
          }
        })) {}
  ~Relay() { stopping_ = true; }

 private:
  alignas(64) std::atomic<bool> stopping_{false};
  std::jthread thread_;
};

}  // namespace

PingPongRunner::PingPongRunner(const Side& side, Writer& writer)
    : side_(side),
      writer_(writer),
      scope_(writer.channel ? std::optional(side.gpu) : std::nullopt) {
  const bool in_kernel = writer.channel.has_value();
  const int gpu = in_kernel ? side.gpu : 0;
  const std::size_t samples = side.is_client ? side.options.iters : 0;
  shared_ = Buffer(2 * kRelayFlag, {in_kernel ? MemoryKind::host_pinned : MemoryKind::host, gpu});
  numbers_ = Buffer((1 + samples) * sizeof(std::uint64_t),
                    {in_kernel ? MemoryKind::device : MemoryKind::host,
                     gpu,
                     "the samples",
                     {},
                     true,
                     "Lower --iters."});
  if (in_kernel) stream_.emplace();
  const auto& lists = side.options.post_list;
  while (!in_kernel && requests_.size() < 2)
    requests_.push_back(writer.session->request(*std::max_element(lists.begin(), lists.end())));
}

void PingPongRunner::copy(void* to, const void* from, std::size_t bytes) {
  if (!stream_) {
    std::memcpy(to, from, bytes);
    return;
  }
  cuda::copy(to, from, bytes, stream_->get());
  stream_->synchronize();
}

PingPongResult PingPongRunner::run_turns(PingPong plan, bool bare) {
  plan.memory = writer_.memory.data();
  plan.wrong_words = numbers_.as<std::uint64_t>().data();
  plan.samples_ns = plan.wrong_words + 1;
  plan.outcome = shared_.as<PingPongOutcome>().data();
  std::vector<std::byte> image(plan.extent());
  plan.fill(&image[plan.outbox()], 1, 0, 1);
  copy(plan.memory, image.data(), image.size());
  copy(plan.wrong_words, image.data(), sizeof(std::uint64_t));
  std::fill_n(shared_.data(), shared_.size(), std::byte{0});

  PingPongResult result;
  side_.pair.barrier();
  stream_ ? run_in_kernel(plan, bare, result) : run_on_host(plan, bare, result);
  result.outcome = *plan.outcome;
  if (result.outcome.result == Result::ok) side_.pair.barrier();
  result.samples_ns.resize(result.outcome.iterations);
  if (result.outcome.iterations != 0)
    copy(result.samples_ns.data(), plan.samples_ns,
         result.outcome.iterations * sizeof(std::uint64_t));
  if (result.outcome.result != Result::ok || bare) return result;

  std::uint64_t wrong = 0;
  copy(&wrong, plan.wrong_words, sizeof wrong);
  copy(image.data(), plan.memory, plan.outbox());
  wrong += plan.count_wrong(image.data(), plan.turns(), 0, 1);
  if (wrong != 0) {
    throw Error(
        Layer::measurement,
        fmt::format("the data check failed: {} words were wrong, or came after their signal",
                    wrong),
        "Do not trust this path. Try another surface to find where the fault is.");
  }
  side_.pair.barrier();
  return result;
}

void PingPongRunner::run_on_host(const PingPong& plan, bool bare, PingPongResult& result) {
  HostPort port(plan, side_.pair, requests_, bare ? writer_.peer_memory + plan.signal() : nullptr,
                result);
  ping_pong(plan, port);
}

void PingPongRunner::run_in_kernel(const PingPong& plan, bool bare, PingPongResult& result) {
  DeviceChannel& channel = *writer_.channel;
  std::optional<Relay> relay;
  if (bare) {
    std::byte* flag = writer_.peer_memory + plan.signal();
    if (writer_.path == "proxy") {
      relay.emplace(shared_.data() + kRelayFlag, flag);
      flag = shared_.data() + kRelayFlag;
    }
    launch_bare_ping_pong(plan, reinterpret_cast<std::uint64_t*>(flag), channel.handle(),
                          stream_->get());
  } else {
    launch_ping_pong(plan, channel.handle(), writer_.surface == "gpu-queue", stream_->get());
  }
  GpuEvent finished;
  finished.record(stream_->get());

  const auto reach = [&](PingPongOutcome::Phase phase) {
    TimePoint observe = deadline_after(5ms);
    // Pairs with the fence in the kernel's announce().
    while (std::atomic_ref(plan.outcome->phase).load(std::memory_order_acquire) < phase) {
      if (!side_.is_client) std::this_thread::sleep_for(200us);
      if (Clock::now() < observe) continue;
      observe = deadline_after(5ms);
      if (should_stop(side_.pair)) channel.cancel();
      finished.done();  // Throws if the kernel has faulted.
    }
    return Clock::now();
  };
  const TimePoint start = reach(PingPongOutcome::timing);
  result.host_seconds = to_seconds(reach(PingPongOutcome::timed) - start);
  reach(PingPongOutcome::ended);
  finished.wait();
  result.status = channel.status();
}

}  // namespace gpuwire::detail
