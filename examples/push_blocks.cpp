// Writes scattered blocks into another process's memory, and tells it when they are there.
// Start `push_blocks target` and `push_blocks initiator`, in either order.

#include <algorithm>
#include <iostream>
#include <vector>

#include "gpuwire/gpuwire.h"

int main(int argc, char** argv) try {
  using namespace std::chrono_literals;
  constexpr std::uint64_t kBlock = 4096;
  const bool is_target = argc > 1 && argv[1] == std::string_view("target");
  const auto port = static_cast<std::uint16_t>(argc > 2 ? std::stoi(argv[2]) : 18515);

  gpuwire::Rendezvous peer({.listen = is_target, .port = port});
  gpuwire::TransferEngine engine({.address = peer.local_address()});
  const gpuwire::Registration memory = engine.allocate(64 * kBlock);
  const std::vector<std::byte> descriptor = peer.exchange(memory.descriptor(), 60s);

  if (is_target) {
    const auto heard = engine.next_notification(60s);
    if (!heard) return 1;
    std::cout << heard->text() << ": "
              << std::count(memory.data(), memory.data() + memory.size(), std::byte{7})
              << " bytes arrived\n";
    return 0;
  }

  std::fill_n(memory.data(), memory.size(), std::byte{7});
  std::vector<gpuwire::Piece> pieces;
  for (const std::uint64_t block : {40, 3, 17})
    pieces.push_back({pieces.size() * kBlock, block * kBlock, kBlock});
  const gpuwire::Session session = engine.session(memory, descriptor);
  gpuwire::Request request = session.request(pieces.size());
  request.write(pieces, {.notification = "three blocks"});
  const gpuwire::TransferStatus status = request.wait();
  std::cout << to_string(status) << ", by " << session.transport() << ": " << session.reason()
            << "\n";
  return status == gpuwire::TransferStatus::done ? 0 : 1;
} catch (const gpuwire::Error& error) {
  std::cerr << error.what() << "\n" << error.advice() << "\n";
  return 1;
}
