#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "base/host_device.h"

namespace gpuwire::detail {

/// The filled slots of a batch. Bits rather than bytes, so that a long batch's stay in the cache.
class SlotSet {
 public:
  static constexpr std::uint32_t kBits = 64;

  explicit SlotSet(std::uint32_t slots = 0) : words_(ceil_div(slots, kBits)) {}

  bool contains(std::size_t slot) const { return (words_[slot / kBits] >> slot % kBits & 1) != 0; }
  void insert(std::size_t slot) { words_[slot / kBits] |= std::uint64_t{1} << slot % kBits; }
  /// Inserts up to `count` slots from `first` on, and stops at one that it has. Returns how many.
  std::uint32_t insert_while_absent(std::uint32_t first, std::uint32_t count) {
    for (std::uint32_t done = 0; done < count;) {
      std::uint64_t& word = words_[(first + done) / kBits];
      const std::uint32_t bit = (first + done) % kBits;
      const std::uint32_t wanted = std::min(kBits - bit, count - done);
      const std::uint32_t absent = std::min<std::uint32_t>(wanted, std::countr_zero(word >> bit));
      if (absent != 0) word |= UINT64_MAX >> (kBits - absent) << bit;
      done += absent;
      if (absent != wanted) return done;
    }
    return count;
  }
  /// The same for slots that are `step` apart.
  std::uint32_t insert_while_absent(std::uint32_t first, std::uint32_t count, std::uint32_t step) {
    if (step == 1) return insert_while_absent(first, count);
    std::uint64_t every_step = 1;
    for (std::uint64_t span = step; span < kBits; span *= 2) every_step |= every_step << span;
    const std::uint64_t last = first + std::uint64_t{count - 1} * step;
    for (std::uint32_t done = 0; done < count;) {
      const std::uint64_t slot = first + std::uint64_t{done} * step;
      std::uint64_t& word = words_[slot / kBits];
      std::uint64_t wanted = every_step << slot % kBits;
      if (last / kBits == slot / kBits) wanted &= UINT64_MAX >> (kBits - 1 - last % kBits);
      const std::uint64_t taken = word & wanted;
      wanted &= ~taken & (taken - 1);  // Those below the first that is taken.
      word |= wanted;
      done += std::popcount(wanted);
      if (taken != 0) return done;
    }
    return count;
  }
  bool contains_any(std::uint32_t first, std::uint32_t count) const {
    for (std::uint32_t at = first; at < first + count; at += kBits - at % kBits) {
      const std::uint64_t rest = words_[at / kBits] >> at % kBits;
      if (rest != 0) return at + std::countr_zero(rest) < first + count;
    }
    return false;
  }
  std::span<std::uint64_t> words() { return words_; }
  void clear() { std::fill(words_.begin(), words_.end(), 0); }

  /// Visits each of the first `slots` that it lacks, in order.
  template <class Visit>
  void for_each_absent(std::uint32_t slots, Visit visit) const {
    for (std::uint32_t first = 0; first < slots; first += kBits) {
      for (std::uint64_t absent = ~words_[first / kBits]; absent != 0; absent &= absent - 1) {
        const std::uint32_t slot = first + std::countr_zero(absent);
        if (slot < slots) visit(slot);
      }
    }
  }

  /// From a mask with one byte for each slot.
  void assign(std::span<const std::uint8_t> mask) {
    clear();
    for (std::size_t slot = 0; slot < mask.size(); ++slot) {
      words_[slot / kBits] |= std::uint64_t{mask[slot]} << slot % kBits;
    }
  }

 private:
  std::vector<std::uint64_t> words_;
};

}  // namespace gpuwire::detail
