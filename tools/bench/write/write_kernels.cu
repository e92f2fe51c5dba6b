#include <algorithm>

#include "bench/write/write_kernels.h"
#include "gpuwire/device/put.cuh"
#include "gpuwire/error.h"
#include "memory/cuda.h"

namespace gpuwire::detail {
namespace {

__global__ void empty_kernel() {}

/// The library has a CUDA runtime of its own, which does not see this one's errors.
void check_launch() {
  const cudaError_t status = cudaGetLastError();
  if (status == cudaSuccess) return;
  throw Error(Layer::device, std::string("a kernel did not start: ") + cudaGetErrorString(status),
              "Build for this GPU's architecture, with CMAKE_CUDA_ARCHITECTURES.");
}

using device::Channel;
using device::Result;
using device::Scope;
using device::detail::Group;
using device::detail::now_ns;

constexpr unsigned kBlock = 512;

/// What every port in a kernel has.
template <Scope kScope>
struct KernelPort : Group<kScope> {
  __device__ void prepare(std::uint64_t) {}
  __device__ std::uint64_t now() const { return now_ns(); }
  __device__ Result flush() const { return device::flush<kScope>(channel); }
  __device__ Result status() const { return this->share(device::status(channel)); }
  __device__ Result wait(std::uint64_t turn, std::uint64_t timeout_ns) const {
    return device::wait_signal<kScope>(channel, signal, turn, timeout_ns);
  }
  __device__ void add_wrong(std::uint64_t count) const {
    if (count != 0) device::detail::fetch_add(plan.wrong_words, count);
  }

  __device__ void announce(PingPongOutcome::Phase phase) const {
    if (this->rank() != 0) return;
    // Pairs with the host's acquiring load of the phase.
    if (phase == PingPongOutcome::ended) __threadfence_system();
    device::detail::store_relaxed(&plan.outcome->phase, phase);
  }

  // Alone on its queue, a kernel can reserve each turn's entries while it waits for the turn
  // before.
  __device__ Result reserve_first(std::uint64_t turn) {
    return turn == 1 ? device::reserve(channel, plan.writes, run) : Result::ok;
  }
  __device__ Result ring_and_reserve(std::uint64_t turn) {
    device::ring(channel, run);
    return turn < plan.turns() ? device::reserve(channel, plan.writes, run) : Result::ok;
  }

  const PingPong& plan;
  const Channel& channel;
  device::Run run{};
  const std::uint64_t signal = plan.signal();
  const std::uint64_t stride = plan.stride();
};

/// A thread sends words from its registers, and a block sends from the outbox.
/// `kBytes` is the size if that is known, which is how a control loop would write it.
template <Scope kScope, bool kByQueue, std::uint64_t kBytes = 0>
struct WritingPort : KernelPort<kScope> {
  __device__ Result post(std::uint64_t turn) {
    const PingPong& plan = this->plan;
    const Channel& channel = this->channel;
    const std::uint64_t bytes = kBytes != 0 ? kBytes : plan.bytes;
    Result result = Result::ok;
    if constexpr (kByQueue) {
      if (this->rank() == 0) result = this->reserve_first(turn);
    }
    for (std::uint32_t i = 0; i < plan.writes && result == Result::ok; ++i) {
      const std::uint64_t at = i * this->stride;
      const std::uint64_t word = plan.word(plan.is_client, turn, at);
      const void* const source = kScope == Scope::thread ? static_cast<const void*>(&word)
                                                         : plan.memory + plan.outbox() + at;
      const bool is_last = i + 1 == plan.writes;
      if constexpr (kByQueue) {
        if (this->rank() != 0) break;
        result =
            device::fill(channel, this->run, i, {at, source, bytes, is_last, this->signal, turn});
        if (is_last && result == Result::ok) result = this->ring_and_reserve(turn);
      } else if (is_last) {
        if (i != 0) device::fence<kScope>(channel);
        result = device::put_signal<kScope>(channel, at, source, bytes, this->signal, turn);
      } else {
        result = device::put<kScope>(channel, at, source, bytes);
      }
    }
    return kByQueue ? this->share(result) : result;
  }
};

/// One word and its signal, with no loop around them.
template <bool kByQueue>
struct LoneWordPort : KernelPort<Scope::thread> {
  __device__ void prepare(std::uint64_t turn) { word = plan.word(plan.is_client, turn, 0); }

  __device__ Result post(std::uint64_t turn) {
    const std::uint64_t data = word;
    if constexpr (!kByQueue) return device::put_signal(channel, 0, &data, 8, 8, turn);
    Result result = reserve_first(turn);
    if (result == Result::ok) result = device::fill(channel, run, 0, {0, &data, 8, true, 8, turn});
    return result == Result::ok ? ring_and_reserve(turn) : result;
  }

  std::uint64_t word = 0;
};

__device__ void measure_timer(const PingPong& plan) {
  std::uint64_t step = ~std::uint64_t{0};
  std::uint64_t last = now_ns();
  for (int reads = 0; reads < 2048; ++reads) {
    const std::uint64_t now = now_ns();
    if (now != last) step = min(step, now - last);
    last = now;
  }
  plan.outcome->timer_step_ns = step;
}

template <class Port>
__global__ void __launch_bounds__(kBlock, 1)
    ping_pong_kernel(const __grid_constant__ PingPong plan,
                     const __grid_constant__ Channel channel) {
  Port port{{{}, plan, channel}};
  if (port.rank() == 0) measure_timer(plan);
  ping_pong(plan, port);
}

/// Has neither the API nor the benchmark's protocol between a flag's arrival and the next store.
__global__ void bare_kernel(const __grid_constant__ PingPong plan, volatile std::uint64_t* flag,
                            const __grid_constant__ Channel channel) {
  const auto* const word =
      reinterpret_cast<const volatile std::uint64_t*>(plan.memory + plan.signal());
  const std::uint64_t turns = plan.turns();
  const std::uint64_t untimed = turns - plan.iters;
  Result result = Result::ok;
  const auto arrives = [&](std::uint64_t turn) {
#pragma unroll 1
    for (int polls = 0; polls < 64; ++polls) {
      if (*word >= turn) return true;
    }
    result = device::wait_signal(channel, plan.signal(), turn, PingPong::kStartNs);
    return result == Result::ok;
  };
  std::uint64_t turn = 1;
  if (plan.is_client) {
    std::uint64_t last = now_ns();
    for (*flag = turn; turn <= turns && arrives(turn); ++turn) {
      *flag = turn + 1;
      const std::uint64_t now = now_ns();
      if (turn > untimed) plan.samples_ns[turn - untimed - 1] = now - last;
      last = now;
    }
  } else {
    for (; turn <= turns && arrives(turn); ++turn) *flag = turn;
  }
  plan.outcome->result = result;
  plan.outcome->iterations = plan.is_client && result == Result::ok ? plan.iters : 0;
  KernelPort<Scope::thread>{{}, plan, channel}.announce(PingPongOutcome::ended);
}

using PingPongKernel = void (*)(PingPong, Channel);

template <bool kByQueue>
PingPongKernel kernel_for(std::uint64_t bytes, std::uint32_t writes) {
  if (bytes > device::kInlineBytes) return ping_pong_kernel<WritingPort<Scope::block, kByQueue>>;
  if (bytes < device::kInlineBytes) return ping_pong_kernel<WritingPort<Scope::thread, kByQueue>>;
  if (writes == 1) return ping_pong_kernel<LoneWordPort<kByQueue>>;
  return ping_pong_kernel<WritingPort<Scope::thread, kByQueue, device::kInlineBytes>>;
}

__device__ void report(const WriteSeries& series, Result result) {
  if (result != Result::ok)
    device::detail::store_relaxed(series.result, static_cast<std::uint64_t>(result));
}

/// Each group takes writes in turn, or parts of `part` bytes of them.
template <Scope kScope>
__global__ void __launch_bounds__(kBlock)
    series_kernel(const WriteSeries series, const __grid_constant__ Channel channel,
                  std::uint64_t part) {
  const unsigned size = Group<kScope>::size();
  const std::uint64_t parts = ceil_div(series.bytes, part);
  Result result = Result::ok;
  std::uint64_t asked = now_ns();
  for (std::uint64_t item = (blockIdx.x * blockDim.x + threadIdx.x) / size, turn = 1;
       item < series.writes * parts && result == Result::ok;
       item += gridDim.x * blockDim.x / size) {
    const std::uint64_t within = item % parts * part;
    const std::uint64_t at = item / parts % series.slots * series.stride + within;
    result = device::put<kScope>(channel, at, channel.local + at, min(part, series.bytes - within));
    if (++turn % 64 != 0 || result != Result::ok) continue;
    // Direct writes never wait, so only this sees a cancellation.
    if (Group<kScope>::rank() == 0 && now_ns() - asked > 5'000'000) {
      result = device::status(channel);
      asked = now_ns();
    }
    result = Group<kScope>::share(result);
  }
  report(series, result == Result::ok ? device::flush<kScope>(channel) : result);
}

/// Sends one ring's worth of writes, from slot `first` on.
__device__ Result post_slots(const WriteSeries& series, const Channel& channel, std::uint64_t first,
                             bool by_queue) {
  device::Run run;
  Result result = by_queue ? device::reserve(channel, series.per_ring, run) : Result::ok;
  for (std::uint32_t i = 0; i < series.per_ring && result == Result::ok; ++i) {
    const std::uint64_t at = (first + i) * series.stride;
    result = by_queue ? device::fill(channel, run, i, {at, channel.local + at, series.bytes})
                      : device::put(channel, at, channel.local + at, series.bytes);
  }
  if (by_queue && result == Result::ok) device::ring(channel, run);
  return result;
}

/// Each round of the slots is flushed. Otherwise one batch could have a slot several times, and the
/// cache would do the repeats.
__global__ void __launch_bounds__(kBlock)
    proxy_series_kernel(const WriteSeries series, const __grid_constant__ Channel channel,
                        bool by_queue) {
  for (std::uint64_t sent = 0; sent < series.writes; sent += series.slots) {
    Result result = Result::ok;
    for (std::uint64_t first = threadIdx.x * series.per_ring;
         first < min(series.slots, series.writes - sent) && result == Result::ok;
         first += blockDim.x * series.per_ring) {
      result = post_slots(series, channel, first, by_queue);
    }
    report(series, result);
    if (__syncthreads_or(static_cast<int>(result)) != 0) return;
    result = device::flush<Scope::block>(channel);
    if (result == Result::ok) result = Group<Scope::block>::share(device::status(channel));
    if (result != Result::ok) return report(series, result);
  }
}

template <class Kernel>
void load(Kernel kernel) {
  cudaFuncAttributes attributes{};
  cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(kernel));
}

}  // namespace

void load_write_kernels() {
  for (const std::uint64_t bytes : {1, 8, 16}) {
    for (const std::uint32_t writes : {1, 2}) {
      load(kernel_for<false>(bytes, writes));
      load(kernel_for<true>(bytes, writes));
    }
  }
  load(bare_kernel);
  load(series_kernel<Scope::thread>);
  load(series_kernel<Scope::warp>);
  load(series_kernel<Scope::block>);
  load(proxy_series_kernel);
  check_launch();
}

void launch_ping_pong(const PingPong& plan, const Channel& channel, bool by_queue,
                      CudaStream stream) {
  // Barriers cost more in a wide block, so it has only as many warps as the copy can use.
  const auto warps =
      std::min<std::uint64_t>(ceil_div<std::uint64_t>(plan.bytes, 2048), kBlock / 32);
  const unsigned threads =
      plan.bytes <= device::kInlineBytes ? 1 : 32 * static_cast<unsigned>(warps);
  const PingPongKernel kernel = by_queue ? kernel_for<true>(plan.bytes, plan.writes)
                                         : kernel_for<false>(plan.bytes, plan.writes);
  kernel<<<1, threads, 0, static_cast<cudaStream_t>(stream)>>>(plan, channel);
  check_launch();
}

void launch_bare_ping_pong(const PingPong& plan, std::uint64_t* flag, const Channel& channel,
                           CudaStream stream) {
  bare_kernel<<<1, 1, 0, static_cast<cudaStream_t>(stream)>>>(plan, flag, channel);
  check_launch();
}

void launch_series(const WriteSeries& series, const Channel& channel, bool by_queue,
                   CudaStream stream) {
  // Few enough to run all at once. Blocks that ran in turn would each find its slots in the cache.
  constexpr unsigned kBlocks = 256;
  constexpr std::uint64_t kPart = 128 << 10;
  auto* const native = static_cast<cudaStream_t>(stream);
  if (channel.remote == nullptr) {
    // One block keeps a proxy busy, and leaves the GPU to the transport's kernels.
    proxy_series_kernel<<<1, kBlock, 0, native>>>(series, channel, by_queue);
  } else {
    const auto kernel = series.bytes <= 64     ? series_kernel<Scope::thread>
                        : series.bytes <= 8192 ? series_kernel<Scope::warp>
                                               : series_kernel<Scope::block>;
    kernel<<<kBlocks, kBlock, 0, native>>>(series, channel, kPart);
  }
  check_launch();
}

void run_empty_kernel(CudaStream stream) {
  cudaLaunchKernel(reinterpret_cast<const void*>(empty_kernel), dim3(1), dim3(1), nullptr, 0,
                   static_cast<cudaStream_t>(stream));
  cudaStreamSynchronize(static_cast<cudaStream_t>(stream));
  check_launch();
}

}  // namespace gpuwire::detail
