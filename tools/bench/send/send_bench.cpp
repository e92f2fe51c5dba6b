// `bench send`: a Sender beside a plain copy, a bare GSO loop, or the rate that it was given.

#include "bench/send/send_bench.h"

#include <fmt/core.h>
#include <netinet/udp.h>

#include <future>

#include "bench/common/baselines.h"
#include "bench/common/conversions.h"
#include "bench/common/example_sender.h"
#include "bench/common/loopback_socket.h"
#include "config/derived.h"
#include "gpuwire/sender.h"
#include "gpuwire/stream.h"
#include "measure/interrupt.h"
#include "measure/preflight.h"
#include "measure/samples.h"
#include "measure/sweep.h"
#include "memory/gpu.h"
#include "send/encoding.h"
#include "traffic/verifier.h"

namespace gpuwire::detail {
namespace {

constexpr int kSendRounds = 5;

/// One batch of an example stream, as a stage would deliver it.
struct BatchToSend {
  BatchToSend(const ExampleSender& example, std::optional<int> gpu)
      : values(example.batch_bytes()) {
    const ExampleStream& stream = example.stream();
    const Conversion conversion = make_conversion(stream.types);
    const std::size_t each = values.size() / stream.packets_per_batch;
    for (std::size_t i = 0; i < stream.packets_per_batch; ++i)
      convert_plainly(conversion, example.samples(i), std::span(values).subspan(i * each, each));
    memory = Buffer(values.size(), {gpu ? MemoryKind::device : MemoryKind::host, gpu.value_or(0)});
    copy_now(memory.data(), values.data(), values.size(), gpu);
    const DataType type =
        array_type_of(stream.types ? stream.types->output_type : SampleType::uint8);
    array = {memory.data(), type, {static_cast<std::int64_t>(values.size() / type.bytes())}};
    if (stream.types && stream.types->complex) array.shape = {array.shape[0] / 2, 2};
  }

  std::vector<std::byte> values;
  Buffer memory;
  Tensor array;
};

/// Without a port, the packets are made and go nowhere.
Config config_of_example(const ExampleSender& example, std::optional<std::uint16_t> port) {
  ReorderConfig stage = example.stage();
  const bool is_cut = shape_of(stage).fill == SlotFill::pieces;
  (is_cut ? stage.send.packet_size : stage.packet_size) = example.stream().sample_bytes;
  Config config{.interfaces = {{.address = "loopback", .rx = {.reorder_configs = {stage}}}}};
  if (!port) return config;
  config.stream_type = StreamType::socket;
  config.interfaces[0].address.clear();
  config.interfaces[0].socket_config = {.local_addr = fmt::format("udp://127.0.0.1:{}", *port)};
  return config;
}

void check_round_trip(const ExampleSender& example, const BatchToSend& batch) {
  const Config config = config_of_example(example, free_udp_port());
  Stream stream(config);
  Sender sender(config, {.rate_gbps = 0.5});
  sender.send(batch.array, {.index = 0});
  sender.close();
  stream.stop();
  const std::optional<Batch> received = stream.reorder("samples").next(1s);
  if (!received ||
      !std::ranges::equal(std::span(received->data(), received->size_bytes()), batch.values))
    fail_data_check("did not receive the batch that was sent");
}

/// In GB/s of samples.
double time_sender(Sender& sender, const BatchToSend& batch, double batch_bytes, double seconds) {
  const TimePoint start = Clock::now();
  std::uint64_t batches = 0;
  for (; batches == 0 || to_seconds(Clock::now() - start) < seconds; ++batches)
    sender.send(batch.array);
  sender.flush();
  return static_cast<double>(batches) * batch_bytes / to_seconds(Clock::now() - start) / 1e9;
}

/// Datagrams a second, from one buffer that stays in the cache.
double time_bare_gso(const SocketAddress& to, std::size_t datagram_bytes, double seconds) {
  const LoopbackSocket from;
  const std::size_t in_train = std::min<std::size_t>(kMaxDatagramSize / datagram_bytes, 64);
  const std::vector<std::byte> train(in_train * datagram_bytes);
  set_option(from.fd.get(), SOL_UDP, UDP_SEGMENT, static_cast<int>(datagram_bytes));
  const TimePoint start = Clock::now();
  double datagrams = 0;
  while (to_seconds(Clock::now() - start) < seconds) {
    if (sendto(from.fd.get(), train.data(), train.size(), 0, &to.any, to.length()) > 0)
      datagrams += static_cast<double>(in_train);
  }
  return datagrams / to_seconds(Clock::now() - start);
}

/// The bytes a second that arrive in datagrams of that size, by the kernel's timestamps.
double time_arrivals(const LoopbackSocket& socket, std::size_t datagram_bytes) {
  std::vector<std::pair<double, double>> arrivals;  // Seconds, and the bytes before them.
  std::vector<std::byte> data(kMaxPacketSize);
  for (double bytes = 0; await(socket.fd.get(), POLLIN, deadline_after(500ms)) != 0;) {
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(timespec))> control{};
    iovec part{data.data(), data.size()};
    msghdr message{.msg_iov = &part,
                   .msg_iovlen = 1,
                   .msg_control = control.data(),
                   .msg_controllen = control.size()};
    if (recvmsg(socket.fd.get(), &message, 0) != static_cast<ssize_t>(datagram_bytes) ||
        message.msg_controllen == 0)
      continue;
    timespec time{};
    std::memcpy(&time, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof time);
    arrivals.emplace_back(
        static_cast<double>(time.tv_sec % 1'000'000) + static_cast<double>(time.tv_nsec) * 1e-9,
        bytes);
    bytes += static_cast<double>(datagram_bytes);
  }
  // The median over many stretches of half the run, so that no single late packet decides.
  std::vector<double> rates;
  for (std::size_t i = 0, half = arrivals.size() / 2; i < half; ++i)
    rates.push_back((arrivals[i + half].second - arrivals[i].second) /
                    (arrivals[i + half].first - arrivals[i].first));
  return rates.empty() ? 0 : median(rates);
}

struct SendRates {
  double ours = 0;  ///< GB/s of samples.
  double limit = 0;
};

SendRates measure_path(const std::string& path, const SendBenchOptions& options,
                       const ExampleSender& example, const BatchToSend& batch,
                       std::optional<int> gpu) {
  const double sample_bytes = example.stream().sample_bytes;
  const std::size_t batch_bytes =
      std::size_t{example.stream().sample_bytes} * example.stream().packets_per_batch;
  const std::size_t datagram_bytes =
      example.samples_offset() - kPlainHeaderBytes + example.stream().sample_bytes;
  const LoopbackSocket receiver;
  Sender sender(config_of_example(example, path != "memory" ? std::optional(receiver.address.port())
                                                            : std::nullopt),
                {.rate_gbps = path == "paced" ? options.rate_gbit_per_s : 0});
  if (path == "paced") {
    set_option(receiver.fd.get(), SOL_SOCKET, SO_TIMESTAMPNS, 1);
    set_receive_buffer(receiver.fd.get(), 64 << 20);
    auto arrivals =
        std::async(std::launch::async, time_arrivals, std::cref(receiver), datagram_bytes);
    time_sender(sender, batch, 0, options.seconds);
    return {arrivals.get() / static_cast<double>(datagram_bytes) * sample_bytes / 1e9,
            options.rate_gbit_per_s / 8 * sample_bytes /
                static_cast<double>(datagram_bytes + kPlainHeaderBytes)};
  }
  // The socket takes whole trains and is never read, so that only the sending side counts.
  set_option(receiver.fd.get(), SOL_UDP, UDP_GRO, 1);
  const Buffer copy(batch_bytes, {.pin_for = gpu});
  const std::size_t copied = std::min(batch_bytes, batch.memory.size());
  const double seconds = options.seconds / kSendRounds;
  time_sender(sender, batch, 0, seconds);
  std::vector<double> ours;
  std::vector<double> limits;
  for (int round = 0; round < kSendRounds; ++round) {
    ours.push_back(time_sender(sender, batch, static_cast<double>(batch_bytes), seconds));
    limits.push_back(
        path == "udp"
            ? time_bare_gso(receiver.address, datagram_bytes, seconds) * sample_bytes / 1e9
            : copy_rate(copy.data(), batch.memory.data(), {copied, copied, 1}, gpu, 20));
  }
  return {median(ours), median(limits)};
}

}  // namespace

void bench_send(const SendBenchOptions& options, Report& report) {
  const std::optional<int> gpu =
      uses_gpu(options, report) ? std::optional(options.gpu) : std::nullopt;
  report.settings.emplace_back("batch_bytes", options.batch_bytes);
  preflight(report, gpu);
  const GpuScope scope(gpu);
  Sweep sweep(report,
              {{"path", "Path", 0, 6},
               {"method", "Method", 0, 11},
               {"convert", "Convert", 0, 11},
               {"sample_bytes", "Samples(B)"},
               {"bw_gb_per_s", "GB/s", 3, 7},
               {"mpackets_per_s", "Mpps", 2, 6},
               {"limit_gb_per_s", "Limit(GB/s)", 3},
               {"ratio", "Ratio", 4, 7}},
              options);
  const auto measure = [&](const Method* chosen, const NamedConversion& conversion,
                           std::uint64_t size) {
    const Method& method = *chosen;
    require_range("--size", size, 64, 65000);
    require_range("--batch", options.batch_bytes, 2 * size, size << 20);
    const ExampleSender example(
        method, {static_cast<std::uint32_t>(size),
                 static_cast<std::uint32_t>(options.batch_bytes / size), 1, conversion.types});
    const BatchToSend batch(example, gpu);
    check_round_trip(example, batch);
    for (const std::string& path : options.paths) {
      if (interrupted()) return;
      const auto [ours, limit] = measure_path(path, options, example, batch, gpu);
      const std::uint64_t sample_bytes = example.stream().sample_bytes;
      sweep.add({{"path", path},
                 {"method", std::string(method.name)},
                 {"convert", conversion.name},
                 {"sample_bytes", sample_bytes},
                 {"bw_gb_per_s", ours},
                 {"mpackets_per_s", ours * 1e3 / static_cast<double>(sample_bytes)},
                 {"limit_gb_per_s", limit},
                 {"ratio", ours / limit},
                 {"validated", true}});
    }
  };
  sweep.run(measure, parse_methods(options.methods), parse_conversions(options.conversions),
            options.sizes);
}

}  // namespace gpuwire::detail
