#include "models/gpu/streams.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdio>
#include <deque>
#include <mutex>
#include <random>
#include <thread>

#include "memory/cuda.h"
#include "models/gpu/controls.h"

namespace gpuwire::detail {
namespace model {

struct Stream {
  Operation* first = nullptr;
  Operation* last = nullptr;
  std::uint64_t queued = 0;
  std::uint64_t done = 0;
  std::uint64_t polled_until = 0;
  bool is_free = false;
};

namespace {

/// Work that nobody waits for still runs in the end.
constexpr Duration kLongestDelay = 50ms;

class Scheduler {
 public:
  Scheduler() {
    const char* const seed = std::getenv("GPUWIRE_MODEL_SEED");
    random_.seed(seed != nullptr ? std::stoul(seed) : 1);
    std::thread([this] { run_unasked(); }).detach();
  }

  Stream* create() {
    const std::scoped_lock lock(mutex_);
    const auto found =
        std::find_if(streams_.begin(), streams_.end(), [](auto& each) { return each.is_free; });
    Stream& stream = found != streams_.end() ? *found : streams_.emplace_back();
    stream.is_free = false;
    return &stream;
  }

  /// Events may still refer to it, so it is kept for reuse.
  void destroy(Stream& stream) {
    const std::scoped_lock lock(mutex_);
    stream.is_free = true;
  }

  void enqueue(CudaStream handle, Operation* operation) {
    const std::scoped_lock lock(mutex_);
    Stream& stream = stream_of(handle);
    operation->queued = Clock::now();
    (stream.first == nullptr ? stream.first : stream.last->next) = operation;
    stream.last = operation;
    ++stream.queued;
    if (operation->is_polled) {
      stream.polled_until = stream.queued;
      polled_.notify_one();
    }
    // Sometimes the newest work overtakes all that it does not wait for.
    if (!controls().uploads_overtake && random_() % 8 == 0) run_until({&stream, stream.queued});
  }

  void record(StreamPoint& event, CudaStream handle) {
    const std::scoped_lock lock(mutex_);
    event = {&stream_of(handle), stream_of(handle).queued};
  }

  StreamPoint read(const StreamPoint& event) {
    const std::scoped_lock lock(mutex_);
    return event;
  }

  /// Takes a few calls, so that the host has several things in flight.
  bool query(const StreamPoint& event, bool is_urgent = false) {
    const std::scoped_lock lock(mutex_);
    if (is_urgent || (!controls().uploads_overtake && random_() % 4 == 0)) run_until(event);
    return is_reached(event);
  }

  void run_all() {
    const std::scoped_lock lock(mutex_);
    for (Stream& stream : streams_) run_until({&stream, stream.queued});
  }

 private:
  Stream& stream_of(CudaStream handle) {
    return handle != nullptr ? *static_cast<Stream*>(handle) : streams_.front();
  }

  static bool is_reached(const StreamPoint& point) {
    return point.stream == nullptr || point.stream->done >= point.count;
  }

  /// False if a flag holds it up.
  static bool run_until(StreamPoint point) {
    while (!is_reached(point)) {
      if (controls().is_stalled) return false;
      Operation* const operation = point.stream->first;
      if (operation->is_kernel && controls().is_busy) return false;
      if (!run_until(operation->waits_for)) return false;
      if (operation->flag != nullptr && Clock::now() < operation->flag_deadline &&
          std::atomic_ref(*const_cast<std::uint32_t*>(operation->flag)) != operation->flag_value)
        return false;
      operation->run();
      point.stream->first = operation->next;
      ++point.stream->done;
      delete operation;
    }
    return true;
  }

  [[noreturn]] void run_unasked() {
    for (std::unique_lock lock(mutex_);;) {
      bool is_held = false;
      for (Stream& stream : streams_) {
        is_held |= !run_until({&stream, stream.polled_until});
        while (stream.first != nullptr && Clock::now() > stream.first->queued + kLongestDelay &&
               run_until({&stream, stream.done + 1})) {
        }
      }
      polled_.wait_for(lock, is_held ? 50us : kLongestDelay);
    }
  }

  std::mutex mutex_;
  std::condition_variable polled_;
  std::deque<Stream> streams_{1};  ///< The first is the default stream.
  std::minstd_rand random_;
};

Scheduler& scheduler() {
  static auto* const only = new Scheduler;  // Its thread outlives static objects.
  return *only;
}

StreamPoint& point_of(cuda::EventHandle event) {
  return *static_cast<StreamPoint*>(event);
}

}  // namespace

void require_context() {
  ++controls().stream_calls;
  if (cuda::current_context() != nullptr) return;
  std::fputs("CUDA was called on a thread that has no context. A GpuScope is missing.\n", stderr);
  std::abort();
}

void enqueue(CudaStream stream, Operation* operation) {
  require_context();
  scheduler().enqueue(stream, operation);
}

void synchronize(CudaStream stream) {
  StreamPoint end;
  scheduler().record(end, stream);
  while (!scheduler().query(end, true)) std::this_thread::yield();
}

void run_all() {
  scheduler().run_all();
}

}  // namespace model

CudaStream cuda::create_stream(Priority) {
  model::require_context();
  return model::scheduler().create();
}

void cuda::destroy_stream(CudaStream stream) noexcept {
  model::require_context();
  model::scheduler().destroy(*static_cast<model::Stream*>(stream));
}

cuda::EventHandle cuda::create_event() {
  model::require_context();
  return new model::StreamPoint;
}

void cuda::destroy_event(EventHandle event) noexcept {
  model::require_context();
  delete &model::point_of(event);
}

void cuda::record(EventHandle event, CudaStream stream) {
  model::require_context();
  model::scheduler().record(model::point_of(event), stream);
}

bool cuda::is_done(EventHandle event) {
  return model::scheduler().query(model::point_of(event));
}

bool cuda::is_idle(CudaStream stream) {
  model::require_context();
  model::StreamPoint end;
  model::scheduler().record(end, stream);
  return model::scheduler().query(end);
}

void cuda::make_wait(CudaStream stream, EventHandle event) {
  auto* const wait = new model::Operation;
  wait->waits_for = model::scheduler().read(model::point_of(event));
  model::enqueue(stream, wait);
}

}  // namespace gpuwire::detail
