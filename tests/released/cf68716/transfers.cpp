#include <gpuwire/gpuwire.h>

#include <algorithm>
#include <cstring>
#include <future>

#include "check.h"

namespace {

using namespace std::chrono_literals;
using namespace gpuwire;  // NOLINT(google-build-using-namespace)

std::vector<std::byte> pass_through_a_rendezvous(std::span<const std::byte> descriptor) {
  std::promise<std::uint16_t> port;
  auto listener = std::async(std::launch::async, [&] {
    Rendezvous peer({.listen = true,
                     .port = 0,
                     .settings = {{"size", "1"}},
                     .on_listening = [&](std::uint16_t chosen) { port.set_value(chosen); }});
    peer.send(descriptor);
    CHECK(peer.exchange({}, 20s).size() == descriptor.size());
    peer.barrier(20s);
  });
  Rendezvous peer({false, "127.0.0.1", port.get_future().get(), "", 20s, 10s, {{"size", "1"}}});
  CHECK(peer.local_address() == "127.0.0.1" && peer.peer_address() == "127.0.0.1");
  std::vector<std::byte> received = peer.receive(20s);
  peer.check();
  CHECK(peer.exchange(received, 20s).empty());
  peer.barrier(20s);
  listener.get();
  return received;
}

void transfer_over(const std::string& transport) {
  TransferEngine target(TransferOptions{"127.0.0.1", 0, transport, 2, 1, 65536, 64});
  TransferEngine initiator(
      {.transport = transport, .request_timeout = 20s, .rdma = {.max_sge = 2}});
  Registration remote = target.allocate(4096, MemoryKind::host, 0);
  std::vector<std::byte> bytes(4096, std::byte{7});
  const Registration local = initiator.register_memory(bytes.data(), bytes.size());
  CHECK(local.data() == bytes.data() && local.size() == 4096 && local.kind() == MemoryKind::host);

  const Session session = initiator.session(local, pass_through_a_rendezvous(remote.descriptor()));
  CHECK(session.transport() == transport && !session.reason().empty());
  CHECK(session.remote_size() == 4096 && session.remote_kind() == MemoryKind::host);
  Request request = session.request(2);
  const std::array<Piece, 2> pieces{{{0, 100, 10}, {.remote_offset = 200, .bytes = 20}}};
  request.write(pieces, {.notification = "two pieces", .signal = Signal{8, 1}});
  CHECK(request.wait() == TransferStatus::done && request.poll() == TransferStatus::done);
  const Notification heard = target.next_notification(20s).value();
  CHECK(heard.text() == "two pieces" && heard.registration == remote.id());
  CHECK(heard.size == 10 && heard.letters[0] == 't' && Notification::kLongest == 256);
  CHECK(std::count(remote.data(), remote.data() + 4096, std::byte{7}) == 30);

  request.read(Piece{0, 8, 8});
  CHECK(request.wait(20s) == TransferStatus::done && bytes[0] == std::byte{1});
  CHECK(to_string(request.write(Piece{0, 4090, 7})) == "out_of_range");
  CHECK(remote.deregister());
  request.write(Piece{0, 0, 1});
  CHECK(request.wait() == TransferStatus::stale);
}

}  // namespace

int main() try {
  CHECK(find_launch().value_or(Launch{}).size >= 1 && Session::kMostPieces >= 1 << 20);
  for (const char* transport : {"shm", "tcp"}) transfer_over(transport);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
