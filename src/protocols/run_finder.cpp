#include "protocols/run_finder.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/prefetch.h"

namespace gpuwire::detail {
namespace {

constexpr int kLaneHashBits = 12;
constexpr std::uint64_t kHashFactor = 0x9e3779b97f4a7c15;
/// A stream that has shown no run in so many packets, besides the rounds that it takes to show one,
/// is not looked at for some times as long. That keeps the search cheap for a shuffled stream.
constexpr std::uint64_t kPatience = 256;
constexpr std::uint64_t kRestFactor = 8;

}  // namespace

void RunFinder::set_fields(const RunFields& fields, std::uint32_t version) {
  fields_ = fields;
  records_.assign(std::bit_ceil(fields.longest_period() + 1), {});
  constants_.assign(records_.size() * fields.constant_words().size(), 0);
  last_of_lane_.assign(std::size_t{1} << kLaneHashBits, 0);
  run_.version = version;
  rest_until_ = 0;
  skip(0);
}

void RunFinder::skip(std::size_t packets) {
  last_success_ = known_from_ = next_ += packets;
  run_.period = 0;
  is_following_ = false;
}

void RunFinder::find(std::span<const Datagram> datagrams, std::vector<PacketRun>& runs) {
  if (fields_.longest_period() == 0 || is_resting()) return skip(datagrams.size());
  const std::size_t rising = fields_.rising_words().size();
  while (!datagrams.empty()) {
    if (!is_following_) {
      search(datagrams.front(), runs);
      datagrams = datagrams.subspan(1);
      continue;
    }
    // With their number as a constant, the rising words stay in registers.
    const std::size_t taken = rising == 1   ? follow<1>(datagrams)
                              : rising == 2 ? follow<2>(datagrams)
                                            : follow<3>(datagrams);
    next_ += taken;
    datagrams = datagrams.subspan(taken);
    report(runs);
    if (!datagrams.empty()) skip(0);
  }
  const std::uint64_t patience = kPatience + 4 * std::uint64_t{fields_.longest_period()};
  if (next_ - last_success_ > patience) rest_until_ = next_ + kRestFactor * patience;
}

std::uint64_t RunFinder::size_of(const Datagram& datagram) const {
  const std::uint32_t mask = fields_.last_word_mask();
  const std::uint64_t trailer = mask != 0 && datagram.size >= 4 ? datagram.last_word() & mask : 0;
  return trailer << 32 | datagram.size << 8 | datagram.first_offset;
}

/// False if the packet can be in no run.
bool RunFinder::read(const Datagram& datagram, Record& record, std::uint64_t* constants) const {
  const std::uint32_t shift = datagram.first_offset;
  if (datagram.data == nullptr || fields_.first_byte() < shift ||
      fields_.end_byte() - shift > datagram.size)
    return false;
  for (const RunFields::ConstantWord& word : fields_.constant_words())
    *constants++ = word.read(datagram.header - shift);
  for (std::size_t i = 0; const RunFields::RisingWord& word : fields_.rising_words()) {
    record.rising[i] = word.read(datagram.header - shift);
    if (record.rising[i++] > word.highest) return false;
  }
  record.address = reinterpret_cast<std::uintptr_t>(datagram.data);
  record.size = size_of(datagram);
  return true;
}

bool RunFinder::has_step(const Record& from, const Record& to) const {
  std::uint64_t difference = (to.address - from.address - step_.address) | (to.size ^ from.size);
  for (std::size_t i = 0; const RunFields::RisingWord& word : fields_.rising_words()) {
    difference |= (to.rising[i] - from.rising[i] - step_.rising[i]) & word.compared;
    ++i;
  }
  return difference == 0;
}

void RunFinder::search(const Datagram& datagram, std::vector<PacketRun>& runs) {
  const std::uint64_t packet = next_++;
  Record& own = records_[index_of(packet)];
  const std::span constants(constants_of(packet), fields_.constant_words().size());
  if (!read(datagram, own, constants.data())) {
    known_from_ = next_;
    run_.period = 0;
    return;
  }
  std::uint64_t lane = 0;
  for (const std::uint64_t word : constants) lane = std::rotl(lane, 13) ^ word;
  const std::uint64_t last_of_lane =
      std::exchange(last_of_lane_[lane * kHashFactor >> (64 - kLaneHashBits)], packet);
  const auto follows = [&](std::uint64_t earlier) {
    const std::uint64_t* theirs = constants_of(earlier);
    return has_step(records_[index_of(earlier)], own) &&
           std::ranges::all_of(constants, [&](std::uint64_t word) { return word == *theirs++; });
  };

  if (run_.period == 0 || !follows(packet - run_.period)) {
    // The guess is that the step from the last packet of this lane will be repeated.
    run_.period = 0;
    if (last_of_lane < known_from_ || packet - last_of_lane - 1 >= fields_.longest_period()) return;
    const Record& earlier = records_[index_of(last_of_lane)];
    for (std::size_t i = 0; i < RunFields::kMostRising; ++i)
      step_.rising[i] = own.rising[i] - earlier.rising[i];
    step_.address = own.address - earlier.address;
    if (follows(last_of_lane))
      run_ = {last_of_lane, 0, static_cast<std::uint32_t>(packet - last_of_lane), run_.version};
  } else if (next_ - run_.first >= 2 * run_.period + PacketRun::kLeastGain) {
    is_following_ = true;
    round_start_ = next_ - run_.period;
    lane_ = 0;
    advance_ = step_;
    report(runs);
  }
}

template <std::size_t kRising>
std::size_t RunFinder::follow(std::span<const Datagram> datagrams) {
  // Copies can stay in registers.
  const std::span<const RunFields::ConstantWord> constant_words = fields_.constant_words();
  std::array<RunFields::RisingWord, kRising> words;
  std::copy_n(fields_.rising_words().data(), kRising, words.begin());
  const std::uint32_t period = run_.period;
  Record advance = advance_;
  std::uint32_t lane = lane_;
  std::size_t taken = 0;
  // A core can wait for only a few cache lines at once, and the engine fetches headers only while
  // it polls. So the ends of the headers of the poll after next are fetched here.
  const std::uintptr_t ahead = 2 * (reinterpret_cast<std::uintptr_t>(datagrams.back().header) -
                                    reinterpret_cast<std::uintptr_t>(datagrams.front().header)) +
                               fields_.end_byte() - 1;
  for (const Datagram& datagram : datagrams) {
    prefetch_to_read(datagram.header, ahead);
    const Record& base = records_[index_of(round_start_ + lane)];
    if (reinterpret_cast<std::uintptr_t>(datagram.data) != base.address + advance.address ||
        datagram.data == nullptr || size_of(datagram) != base.size)
      break;
    const std::byte* const origin = datagram.header - datagram.first_offset;
    const std::uint64_t* constants = constants_of(round_start_ + lane);
    std::uint64_t difference = 0;
    for (const RunFields::ConstantWord& word : constant_words) {
      difference |= word.read(origin) ^ *constants++;
      asm("" : "+r"(difference));  // For so few words, setting up vectors costs more than it saves.
    }
    for (std::size_t i = 0; i < kRising; ++i) {
      const std::uint64_t value = words[i].read(origin);
      difference |= ((value - base.rising[i] - advance.rising[i]) & words[i].compared) |
                    (value > words[i].highest ? 1 : 0);
    }
    if (difference != 0) break;
    ++taken;
    if (++lane != period) continue;
    lane = 0;
    advance.address += step_.address;
    for (std::size_t i = 0; i < kRising; ++i) advance.rising[i] += step_.rising[i];
  }
  advance_ = advance;
  lane_ = lane;
  return taken;
}

void RunFinder::report(std::vector<PacketRun>& runs) {
  if (next_ == run_.end) return;
  last_success_ = run_.end = next_;
  if (!runs.empty() && runs.back().first == run_.first) runs.pop_back();
  runs.push_back(run_);
}

}  // namespace gpuwire::detail
