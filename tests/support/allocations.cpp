#include "support/allocations.h"

#include <atomic>
#include <cstdlib>
#include <new>

#include "bench/xfer/xfer_loop.h"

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

void expect_no_allocation(const Config& config, const Bytes& packet, std::size_t counter_at) {
  const std::uint64_t at_start = allocations;
  Stream stream(config);
  TxQueue& queue = stream.tx(config.interfaces.back().name);
  Reorder& stage = stream.reorder("samples");
  const std::uint64_t after_set_up = allocations;
  ASSERT_GT(after_set_up, at_start);

  for (unsigned first = 0; first < 256; first += 4) {
    TxBurst burst = queue.acquire(kMaxWait).value();
    for (const unsigned slot : {2, 0, 3, 1}) {
      std::byte* buffer = burst.append(packet.size());
      std::copy_n(address_of(packet), packet.size(), buffer);
      buffer[counter_at + 3] = static_cast<std::byte>(first + slot);
    }
    queue.send(std::move(burst));
    ASSERT_EQ(stage.next(kMaxWait).value().id(), first / 4);
  }
  EXPECT_EQ(allocations, after_set_up);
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
    EXPECT_TRUE(target.next_notification(kMaxWait));
    EXPECT_EQ(allocations, warm) << backend;
    EXPECT_EQ(loop.samples_us().size(), 50);
  }
}

}  // namespace gpuwire::test
