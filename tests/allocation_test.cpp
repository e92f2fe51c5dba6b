// Counts the allocations of the whole process while data flows.

#include <atomic>
#include <cstdlib>
#include <new>

#include "bench/xfer_loop.h"
#include "support/sockets.h"
#include "support/wires.h"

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

/// Sends `packet` again and again, with a new counter at `counter_at`.
void expect_no_allocation(const Config& config, const Bytes& packet, std::size_t counter_at) {
  const std::uint64_t at_start = allocations;
  Stream stream(config);
  TxQueue& queue = stream.tx(config.interfaces.back().name);
  Reorder& stage = stream.reorder("samples");
  const std::uint64_t after_set_up = allocations;
  ASSERT_GT(after_set_up, at_start);

  for (unsigned first = 0; first < 256; first += 4) {
    TxBurst burst = queue.acquire(kPatience).value();
    for (const unsigned slot : {2, 0, 3, 1}) {
      std::byte* buffer = burst.append(packet.size());
      std::copy_n(address_of(packet), packet.size(), buffer);
      buffer[counter_at + 3] = static_cast<std::byte>(first + slot);
    }
    queue.send(std::move(burst));
    ASSERT_EQ(stage.next(kPatience).value().id(), first / 4);
  }
  EXPECT_EQ(allocations, after_set_up);
}

TEST(DataPath, AllocatesNothingOnAnyThread) {
  const std::uint16_t port = free_port();
  expect_no_allocation(loopback_config(as_udp_server("127.0.0.1", port) +
                                       std::vector<std::string>{
                                           "interfaces.socket_config.remote_addr=udp://127.0.0.1:" +
                                           std::to_string(port)}),
                       counted(0, 96), 0);
}

TEST(DataPath, AllocatesNothingForTunnelsAndChecksums) {
  expect_no_allocation(
      loopback_config(
          {"interfaces.tx.queues.offloads=[tx_checksum]",
           "interfaces.tx.flows={id: 1, action: {type: tunnel_encap, tunnel: {type: gre}}}",
           "interfaces.rx.flows={id: 1, actions: [{type: tunnel_decap, tunnel: {type: gre}}, "
           "{type: queue, id: 0}]}"}),
      frame(counted(0, 96)), 42);
}

TEST(DataPath, VmAllocatesNothingPastTheKernel) {
  SKIP_OUTSIDE_VM();
  const auto wire = lay_veth(1500);
  const Bytes packet = frame(counted(0, 96));
  expect_no_allocation(wired(loopback_config(), Engine::af_xdp, "wire0", "wire1"), packet, 42);
  expect_no_allocation(wired(loopback_config(), Engine::dpdk, "net_ring0", "net_ring0"), packet,
                       42);
}

void expect_no_allocation_in_xfer(const std::string& backend, MemoryKind kind) {
  for (const bool usual : {true, false}) {
    const detail::XferOptions options{.backend = backend,
                                      .op_type = usual ? "write" : "read",
                                      .pipeline_depth = usual ? 1U : 3U,
                                      .use_session = !usual,
                                      .batch_transfer = usual,
                                      .workers = 2};
    const detail::XferPoint point{3000, 100, 3001};
    TransferEngine target(engine_options(options, "127.0.0.1"));
    TransferEngine engine(engine_options(options, "127.0.0.1"));
    const Registration there = target.allocate(point.extent(), kind);
    const Registration here = engine.allocate(point.extent(), kind);
    const std::uint64_t at_start = allocations;
    detail::XferLoop loop(options, point, {engine, here, there.descriptor()});
    Request notifier = engine.session(here, there.descriptor()).request();
    ASSERT_GT(allocations, at_start);
    loop.run(5);

    const std::uint64_t warm = allocations;
    loop.run(50);
    notifier.write({0, 0, 8}, {.notification = "done"});
    EXPECT_TRUE(target.next_notification(kPatience));
    EXPECT_EQ(allocations, warm) << backend;
    EXPECT_EQ(loop.samples_us().size(), 50);
  }
}

TEST(TimedLoopOfXfer, AllocatesNothingOnAnyThread) {
  for (const char* backend : {"shm", "tcp"})
    expect_no_allocation_in_xfer(backend, MemoryKind::host);
}

TEST(TimedLoopOfXfer, AllocatesNothingOnUcx) {
  const std::string error = error_of([] { expect_no_allocation_in_xfer("ucx", MemoryKind::host); });
  if (error.starts_with("build: ")) GTEST_SKIP() << error;
  EXPECT_EQ(error, "no error");
}

TEST(TimedLoopOfXfer, VmAllocatesNothingOnRdma) {
  SKIP_OUTSIDE_VM();
  expect_no_allocation_in_xfer("rdma", MemoryKind::host);
}

TEST(TimedLoopOfXfer, AllocatesNothingWithAGpu) {
  SKIP_WITHOUT_GPU();
  for (const char* backend : {"cuda-ipc", "tcp"})
    expect_no_allocation_in_xfer(backend, MemoryKind::device);
}

}  // namespace
}  // namespace gpuwire::test
