#include "bench/common/checked_memory.h"

#include <fmt/core.h>

#include "gpuwire/error.h"
#include "memory/buffer.h"
#include "memory/gpu.h"
#include "traffic/pattern.h"

namespace gpuwire::detail {
namespace {

constexpr std::uint64_t kBlock = std::uint64_t{4} << 20;

/// A block of the pattern.
class Block {
 public:
  const std::byte* make(std::uint64_t key, std::uint64_t offset, std::uint64_t bytes) {
    words_.resize(ceil_div<std::uint64_t>(bytes, sizeof(std::uint64_t)));
    Random random(Random(Random(key).next() + offset).next());
    for (std::uint64_t& word : words_) word = random.next();
    return reinterpret_cast<const std::byte*>(words_.data());
  }

 private:
  std::vector<std::uint64_t> words_;
};

std::optional<int> gpu_of(const Registration& memory, int gpu) {
  return memory.kind() == MemoryKind::device ? std::optional(gpu) : std::nullopt;
}

}  // namespace

void fill_pattern(const Registration& memory, int gpu, std::uint64_t bytes, std::uint64_t key) {
  Block block;
  for (std::uint64_t at = 0; at < bytes; at += kBlock) {
    const std::uint64_t size = std::min(kBlock, bytes - at);
    copy_now(memory.data() + at, block.make(key, at, size), size, gpu_of(memory, gpu));
  }
}

void check_pattern(const Registration& memory, int gpu, const Slots& slots, std::uint64_t sent,
                   std::uint64_t own) {
  const std::uint64_t extent = slots.stride * slots.count;
  std::vector<std::byte> found(std::min(kBlock, extent));
  Block sent_block;
  Block own_block;
  for (std::uint64_t start = 0; start < extent; start += kBlock) {
    const std::uint64_t size = std::min(kBlock, extent - start);
    copy_now(found.data(), memory.data() + start, size, gpu_of(memory, gpu));
    const std::byte* const in_slots = sent_block.make(sent, start, size);
    const std::byte* const in_gaps = own_block.make(own, start, size);
    for (std::uint64_t at = 0; at < size;) {
      const std::uint64_t within = (start + at) % slots.stride;
      const bool is_slot = within < slots.bytes;
      const std::uint64_t run =
          std::min(size - at, (is_slot ? slots.bytes : slots.stride) - within);
      const std::byte* const expected = (is_slot ? in_slots : in_gaps) + at;
      if (std::memcmp(expected, &found[at], run) != 0) {
        const auto wrong = std::mismatch(expected, expected + run, &found[at]).first - expected;
        throw Error(
            Layer::measurement,
            fmt::format("the data check failed: byte {}, {} slot {}, is wrong", start + at + wrong,
                        is_slot ? "in" : "after", (start + at) / slots.stride),
            "Do not trust this path. Try another transport to find where the fault is.");
      }
      at += run;
    }
  }
}

}  // namespace gpuwire::detail
