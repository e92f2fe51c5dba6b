// Counts the allocations of the whole process while packets flow.

#include <atomic>
#include <cstdlib>
#include <new>

#include "support/streams.h"
#include "support/testing.h"

namespace {

std::atomic<std::uint64_t> allocations{0};

}  // namespace

// Not inlined, or the compiler would see malloc paired with delete.
[[gnu::noinline]] void* operator new(std::size_t size, const std::nothrow_t&) noexcept {
  ++allocations;
  return std::malloc(size + 1);
}
[[gnu::noinline]] void* operator new(std::size_t size) {
  if (void* memory = operator new(size, std::nothrow)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept {
  std::free(memory);
}
[[gnu::noinline]] void operator delete(void* memory, std::size_t) noexcept {
  std::free(memory);
}

namespace gpuwire::test {
namespace {

TEST(DataPath, AllocatesNothingOnAnyThread) {
  const std::uint16_t port = free_port();
  const std::uint64_t at_start = allocations;
  Stream stream(loopback_config(
      as_udp_server("127.0.0.1", port) +
      std::vector<std::string>{"interfaces.socket_config.remote_addr=udp://127.0.0.1:" +
                               std::to_string(port)}));
  TxQueue& queue = stream.tx("port");
  Reorder& stage = stream.reorder("samples");
  const std::uint64_t after_set_up = allocations;
  ASSERT_GT(after_set_up, at_start);

  for (unsigned first = 0; first < 256; first += 4) {
    TxBurst burst = queue.acquire(kPatience).value();
    for (const unsigned slot : {2, 0, 3, 1}) {
      std::byte* packet = burst.append(100);
      std::fill_n(packet, 3, std::byte{0});
      packet[3] = static_cast<std::byte>(first + slot);
    }
    queue.send(std::move(burst));
    ASSERT_EQ(stage.next(kPatience).value().id(), first / 4);
  }
  EXPECT_EQ(allocations, after_set_up);
}

}  // namespace
}  // namespace gpuwire::test
