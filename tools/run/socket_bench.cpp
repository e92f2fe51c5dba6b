#include "run/socket_bench.h"

#include <fmt/core.h>

#include <thread>

#include "config/derived.h"
#include "packet/frame.h"
#include "send/burst_writer.h"

namespace gpuwire::detail {
namespace {

class SocketBench final : public StreamTask {
 public:
  SocketBench(const BenchMessages& section, Stream& stream)
      : section_(section),
        wanted_(section.iterations > 0 ? section.iterations : UINT64_MAX),
        tcp_(stream.engine(section.interface_name) == "tcp") {
    const InterfaceConfig& interface =
        *find_by(stream.config().interfaces, &InterfaceConfig::name, section.interface_name);
    for (const QueueConfig& queue : interface.rx.queues)
      queues_.push_back(&stream.rx(interface.name, queue.id));
    if (section.send)
      writer_.emplace(stream, interface.name, interface.tx.queues[0].id,
                      [this] { return stopping_.load(); });
    needs_caller_ =
        stream.engine(interface.name) == "udp" && interface.socket_config->remote_addr.empty();
  }

  std::optional<int> core() const override { return section_.cpu_core; }

  void run() override {
    if (writer_) {
      wait_for([&] { return !needs_caller_ || received().packets != 0; });
      send();
      wait_for([&] { return writer_->queue().flush(0ns); });
    }
    wait_for([&] { return !section_.receive || received().packets >= wanted_; });
  }

  void conclude(double seconds, Report& report) const override {
    const TxCounters sent = writer_ ? writer_->queue().counters() : TxCounters{};
    const RxCounters heard = received();
    report.print(fmt::format(
        "{} complete: sent_packets={} recv_packets={} sent_bytes={} recv_bytes={} seconds={:.6f}",
        section_.server ? "Server" : "Client", sent.packets, heard.packets, sent.bytes, heard.bytes,
        seconds));
    report.results.push_back({{"role", section_.server ? "server" : "client"},
                              {"sent_packets", sent.packets},
                              {"recv_packets", heard.packets},
                              {"sent_bytes", sent.bytes},
                              {"recv_bytes", heard.bytes},
                              {"seconds", seconds}});
  }

 private:
  template <class Condition>
  void wait_for(Condition condition) const {
    while (!stopping_ && !condition()) std::this_thread::sleep_for(1ms);
  }

  /// Each message starts with its number.
  void send() {
    for (std::uint64_t number = 0; number < wanted_ && !stopping_; ++number) {
      std::byte* message = writer_->add(section_.message_size);
      if (message == nullptr) break;
      if (section_.message_size >= 4) store_be32(message, static_cast<std::uint32_t>(number));
      if (writer_->is_full()) writer_->send();
    }
    writer_->send();
  }

  /// TCP's reads fall where they may, so its messages are counted by their size.
  RxCounters received() const {
    RxCounters all;
    for (const RxQueue* queue : queues_) {
      const RxCounters seen = queue->counters();
      all.packets += seen.packets;
      all.bytes += seen.bytes;
    }
    if (tcp_) all.packets = all.bytes / section_.message_size;
    return all;
  }

  BenchMessages section_;
  std::uint64_t wanted_;
  bool tcp_;
  bool needs_caller_ =
      false;  ///< A server has no address to send to until it has received a packet.
  std::vector<const RxQueue*> queues_;
  std::optional<BurstWriter> writer_;
};

}  // namespace

std::unique_ptr<StreamTask> make_socket_bench(const BenchMessages& section, Stream& stream) {
  return std::make_unique<SocketBench>(section, stream);
}

}  // namespace gpuwire::detail
