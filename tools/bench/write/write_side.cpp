#include "bench/write/write_side.h"

#include <fmt/core.h>

#include <future>
#include <thread>

#include "base/diagnostics.h"
#include "base/text.h"
#include "base/thread.h"
#include "bench/common/path.h"
#include "bench/write/write_kernels.h"
#include "measure/soundness.h"
#include "memory/gpu.h"
#include "net/address.h"

namespace gpuwire::detail {
namespace {

int find_gpu(const std::string& name) {
  const auto index = parse_unsigned(name);
  const auto address = parse_pci_address(name);
  std::vector<std::string> choices;
  for (int gpu = 0; gpu < gpu_count(); ++gpu) {
    const cuda::DeviceInfo info = cuda::device_info(gpu);
    if (index == static_cast<std::uint64_t>(gpu) || address == info.pci_address) return gpu;
    choices.push_back(fmt::format("{} or {} ({})", gpu, info.pci_address, info.name));
  }
  if (index == 0U) return 0;  // The default. A surface that needs it says so.
  const std::string advice = choices.empty()
                                 ? "There is no GPU to choose: " + cuda::absence_reason() + "."
                                 : "Use one of: " + join(choices, "; ") + ".";
  if (index || address) throw Error(Layer::device, "there is no GPU " + name, advice);
  throw Error(Layer::config, "--gpu: '" + name + "' is not an index or a PCI address", advice);
}

Record shared_settings(const WriteOptions& options) {
  const auto list = [](const std::vector<std::uint64_t>& numbers) {
    std::vector<std::string> texts;
    texts.reserve(numbers.size());
    for (const std::uint64_t number : numbers) texts.push_back(std::to_string(number));
    return texts;
  };
  return {{"backend", options.backend},
          {"surface", options.surfaces},
          {"peer", options.peer},
          {"path", options.path},
          {"memory", options.memory},
          {"size", list(options.sizes)},
          {"all", options.all_sizes},
          {"post_list", list(options.post_list)},
          {"iters", std::uint64_t{options.iters}},
          {"warmup_iters", std::uint64_t{options.warmup_iters}},
          {"timeout_us", options.timeout_us},
          {"check_each", options.check_each}};
}

void run_side(const WriteOptions& options, const PairOptions& meeting, int gpu, Report& report,
              std::shared_ptr<void>& lasting, const std::function<void(Side&)>& body) {
  report.gpu = gpu;
  Pair pair(meeting, shared_settings(options), report);
  pair.run([&] {
    Side side{options,          pair,          report, pair.rank() == 1, gpu,
              options.surfaces, options.sizes, false,  lasting};
    const std::string bus = gpu < gpu_count() ? cuda::device_info(gpu).pci_address : "";
    const Message theirs = pair.exchange(pack(static_cast<std::uint8_t>(gpu < gpu_count()), bus));
    MessageReader fields(theirs);
    const bool peer_has_gpu = fields.get<std::uint8_t>() != 0;
    side.shares_gpu = !options.local && pair.is_one_host() && fields.text() == bus;
    if (side.surfaces.empty()) {
      const bool client_has = side.is_client ? gpu < gpu_count() : peer_has_gpu;
      const bool server_has = side.is_client ? peer_has_gpu : gpu < gpu_count();
      if (client_has && (server_has || options.peer == "cpu")) {
        side.surfaces = {"gpu", "gpu-queue"};
      } else {
        report.info("a side has no GPU, so only the cpu surface runs");
      }
      side.surfaces.emplace_back("cpu");
    }
    if (options.all_sizes) {
      side.sizes.clear();
      for (std::uint64_t size = 1; size <= 8 << 20; size *= 2) side.sizes.push_back(size);
    }
    if (gpu < gpu_count() && side.surfaces != std::vector<std::string>{"cpu"})
      check_gpu_is_idle(report, gpu);
    body(side);
  });
}

}  // namespace

void run_sides(const WriteOptions& options, Report& report,
               const std::function<void(Side&)>& body) {
  if (options.backend == "rdma") require_rdma(options.rdma);
  const int gpu = find_gpu(options.gpu);
  PairOptions meeting = options.pair;
  meeting.rank = options.server.empty() ? 0 : 1;
  meeting.master_ip = options.server.empty() ? options.listen : options.server;
  meeting.complete(report);
  std::array<std::shared_ptr<void>, 2> lasting;
  if (!options.local) return run_side(options, meeting, gpu, report, lasting[0], body);

  // The server is a thread, since kernels of two processes would take turns on the GPU.
  std::promise<std::uint16_t> port;
  std::future<std::uint16_t> listening = port.get_future();
  PairOptions serving = meeting;
  serving.port = 0;
  serving.on_listening = [&](std::uint16_t chosen) { port.set_value(chosen); };
  // Until the two sides are connected, neither can learn of the other's failure.
  std::atomic<bool> client_failed{false};
  Diagnostics before_meeting;
  serving.is_peer_gone = [&] { return client_failed.load(); };
  meeting.is_peer_gone = [&] {
    if (const auto error = before_meeting.error()) throw Error(*error);
    return false;
  };
  Report silent;
  silent.command = report.command;
  silent.silence();
  std::jthread server = start_thread("gw-server", {}, [&] {
    bool has_met = false;
    try {
      run_side(options, serving, gpu, silent, lasting[1], [&](Side& side) {
        has_met = true;
        body(side);
      });
    } catch (const std::exception& exception) {
      if (!has_met) before_meeting.fail(as_error(exception));
      Diagnostics().guard([&, failure = std::current_exception()] { port.set_exception(failure); });
    }
  });
  meeting.rank = 1;
  meeting.port = listening.get();
  try {
    run_side(options, meeting, gpu, report, lasting[0], body);
  } catch (const std::exception& exception) {
    client_failed = true;
    server.join();
    // A server that has failed refuses the connection, and its own error says why.
    const std::optional<Error> cause = before_meeting.error();
    if (cause && cause->layer() != Layer::connection &&
        as_error(exception).layer() == Layer::connection)
      throw Error(*cause);
    throw;
  }
}

Writer::Writer(const Side& side, const std::string& own_surface, bool writes, MemoryKind kind,
               std::size_t bytes)
    : surface(own_surface),
      engine({.address = side.pair.address(),
              .transport = side.options.backend,
              .channels = side.options.channels,
              .spin = 10ms,
              .peer_timeout = from_seconds(side.options.pair.peer_timeout),
              .rdma = side.options.rdma}),
      memory(engine.allocate(bytes, kind, side.gpu)) {
  side.pair.explain([&] { connect(side, writes, kind); });
}

void Writer::connect(const Side& side, bool writes, MemoryKind kind) {
  const Message descriptor = side.pair.exchange(memory.descriptor());
  std::string reason;
  if (writes && surface == "cpu") {
    session = engine.session(memory, descriptor);
    path = "host";
    transport = session->transport();
    reason = session->reason();
  } else if (writes) {
    const DeviceChannelOptions options{
        .gpu = side.gpu,
        .path = surface == "gpu-queue" && side.options.path != "mlx5" ? "proxy" : side.options.path,
        .timeout = std::max<Duration>(10s, from_seconds(side.options.timeout_us / 1e6)),
        .spin = 100ms};
    channel.emplace(memory, descriptor, options);
    path = channel->path();
    transport = channel->transport();
    reason = channel->reason();
    const GpuScope scope(side.gpu);
    load_write_kernels();
    if (path == "mlx5")
      side.report.warn("the mlx5 path is experimental: it has run only against a model of a NIC");
    if (path != "direct")
      side.report.environment.emplace_back("queue_size", std::uint64_t{options.queue_size});
  }
  if (side.is_client) side.report.info(surface + ": " + reason);

  const auto address = side.options.local ? std::bit_cast<std::uint64_t>(memory.data()) : 0;
  const Message theirs = side.pair.exchange(pack(kind, address, transport));
  MessageReader fields(theirs);
  peer_kind = fields.get<MemoryKind>();
  const auto peer_address = fields.get<std::uint64_t>();
  if (side.options.local) peer_memory = std::bit_cast<std::byte*>(peer_address);
  if (!side.is_client) transport = fields.text();
  describe_path(side.pair, transport, side.options.rdma,
                needs_gpu(kind) ? std::optional(side.gpu) : std::nullopt, side.report);
}

Record Writer::name(std::uint64_t bytes, std::uint64_t writes) const {
  const auto word = [](MemoryKind kind) -> std::string {
    return kind == MemoryKind::device ? "device" : "host";
  };
  return {{"surface", surface},
          {"path", path},
          {"transport", transport},
          {"memory", word(memory.kind())},
          {"peer_memory", word(peer_kind)},
          {"bytes", bytes},
          {"post_list", writes}};
}

void fail_with(device::Result result, TransferStatus status, std::uint64_t timeouts) {
  stop_if_interrupted();
  throw Error(Layer::connection,
              result == device::Result::timeout
                  ? fmt::format("the peer stopped answering, after {} timeouts", timeouts)
                  : fmt::format("a write failed: {}", to_string(status)),
              "Look at the peer's output. For a slow path, raise --timeout-us.");
}

}  // namespace gpuwire::detail
