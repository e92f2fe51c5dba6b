// Starts with no queue at all, then adds and removes regions, queues and flows while it runs.

#include <algorithm>
#include <iostream>

#include "gpuwire/gpuwire.h"

namespace {

using namespace std::chrono_literals;

constexpr std::size_t kFrameBytes = 60;

/// Sends an empty UDP datagram.
void send_to(gpuwire::TxQueue& queue, std::uint16_t port) {
  auto burst = queue.acquire(10s);
  if (!burst) return;
  std::byte* frame = burst->append(kFrameBytes);
  std::fill_n(frame, kFrameBytes, std::byte{0});
  gpuwire::UdpHeader({.udp_dst = port}).write(frame, 0);
  queue.send(std::move(*burst));
}

}  // namespace

int main() try {
  gpuwire::Stream stream(gpuwire::Config{
      .interfaces = {{.name = "port", .address = "loopback", .rx = {.flow_isolation = true}}}});
  stream.add_region({.name = "out", .num_bufs = 256, .buf_size = kFrameBytes});
  gpuwire::TxQueue& sender = stream.add_tx_queue("port", {.memory_regions = {"out"}});

  for (const std::uint16_t port : {4096, 4097, 4098}) {
    const std::string region = "in" + std::to_string(port);
    stream.add_region({.name = region, .num_bufs = 256, .buf_size = kFrameBytes});
    gpuwire::RxQueue& queue =
        stream.add_rx_queue("port", {.id = port, .memory_regions = {region}, .batch_size = 1});
    stream.add_rx_flow(
        "port",
        {.id = port, .match = {.udp_dst = gpuwire::PortRange{port}}, .actions = {{.id = port}}});

    send_to(sender, port);
    const auto burst = queue.next(10s);
    if (!burst) return 1;
    std::cout << "flow " << burst->flow_id(0).value_or(0) << " got its packet\n";

    stream.remove_rx_flow("port", port);
    stream.remove_rx_queue("port", port);
    stream.remove_region(region);
  }
  return 0;
} catch (const gpuwire::Error& error) {
  std::cerr << error.what() << "\n" << error.advice() << "\n";
  return 1;
}
