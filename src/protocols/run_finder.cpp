#include "protocols/run_finder.h"

#include <bit>
#include <utility>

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
  history_mask_ = std::bit_ceil(fields.longest_period() + 1) - 1;
  history_.assign((history_mask_ + 1) * (fields.words().size() + kExtras), 0);
  last_of_lane_.assign(std::size_t{1} << kLaneHashBits, 0);
  run_.version = version;
  rest_until_ = 0;
  skip(0);
}

void RunFinder::skip(std::size_t packets) {
  last_success_ = known_from_ = next_ += packets;
  run_.period = 0;
}

void RunFinder::find(std::span<const Datagram> datagrams, std::vector<PacketRun>& runs) {
  if (fields_.longest_period() == 0 || next_ < rest_until_) return skip(datagrams.size());
  // With the number of words as a constant, the fields and the step stay in registers.
  switch (fields_.words().size()) {
    case 1:
      find_with<1>(datagrams, runs);
      break;
    case 2:
      find_with<2>(datagrams, runs);
      break;
    default:
      find_with<0>(datagrams, runs);
  }
  report(next_, runs);
  const std::uint64_t patience = kPatience + 4 * std::uint64_t{fields_.longest_period()};
  if (next_ - last_success_ > patience) rest_until_ = next_ + kRestFactor * patience;
}

/// `kWords` is their number, or 0 for any.
template <std::size_t kWords>
void RunFinder::find_with(std::span<const Datagram> datagrams, std::vector<PacketRun>& runs) {
  const RunFields::Word* const words = fields_.words().data();
  const std::size_t count = kWords != 0 ? kWords : fields_.words().size();
  const std::uint32_t first_byte = fields_.first_byte();
  const std::uint32_t end_byte = fields_.end_byte();
  const std::uint32_t last_word_mask = fields_.last_word_mask();
  std::uint64_t packet = next_;
  for (const Datagram& datagram : datagrams) {
    const std::uint32_t shift = datagram.first_offset;
    bool is_sound =
        datagram.data != nullptr && first_byte >= shift && end_byte - shift <= datagram.size;
    std::uint64_t* const own = &history_[(packet & history_mask_) * (count + kExtras)];
    const std::uint64_t* const earlier =
        &history_[((packet - run_.period) & history_mask_) * (count + kExtras)];
    std::uint64_t difference = run_.period == 0 ? 1 : 0;
    std::uint64_t lane = 0;
    if (is_sound) [[likely]] {
      for (std::size_t i = 0; i < count; ++i) {
        const std::uint64_t value = words[i].read(datagram.header - shift);
        difference |= (value - earlier[i] - step_[i]) & words[i].compared;
        is_sound &= value <= words[i].highest;
        lane = std::rotl(lane, 13) ^ (value & words[i].constant);
        own[i] = value;
      }
      const auto address = reinterpret_cast<std::uintptr_t>(datagram.data);
      const std::uint64_t trailer = last_word_mask != 0 ? datagram.last_word() & last_word_mask : 0;
      const std::uint64_t size = trailer << 32 | datagram.size << 8 | shift;
      difference |= (address - earlier[count + kAddress] - step_[count + kAddress]) |
                    (size ^ earlier[count + kSize]);
      own[count + kAddress] = address;
      own[count + kSize] = size;
    }
    const std::uint64_t last_of_lane =
        std::exchange(last_of_lane_[lane * kHashFactor >> (64 - kLaneHashBits)], packet);
    if (!is_sound) [[unlikely]] {
      report(packet, runs);
      known_from_ = packet + 1;
      run_.period = 0;
    } else if (difference != 0) [[unlikely]] {
      begin_run(packet, last_of_lane, runs);
    }
    ++packet;
  }
  next_ = packet;
}

/// Guesses that the step to this packet from the last of its lane will be repeated.
void RunFinder::begin_run(std::uint64_t packet, std::uint64_t last_of_lane,
                          std::vector<PacketRun>& runs) {
  report(packet, runs);
  run_.period = 0;
  if (last_of_lane < known_from_ || packet - last_of_lane - 1 >= fields_.longest_period()) return;
  const std::span<const RunFields::Word> words = fields_.words();
  const std::uint64_t* const own = record_of(packet);
  const std::uint64_t* const earlier = record_of(last_of_lane);
  for (std::size_t i = 0; i < words.size() + kExtras; ++i) step_[i] = own[i] - earlier[i];
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (words[i].constant != 0 && step_[i] != 0) return;
  }
  if (step_[words.size() + kSize] != 0) return;
  run_ = {last_of_lane, packet, static_cast<std::uint32_t>(packet - last_of_lane), run_.version};
}

void RunFinder::report(std::uint64_t end, std::vector<PacketRun>& runs) {
  if (run_.period == 0 || end == run_.end ||
      end - run_.first < 2 * run_.period + PacketRun::kLeastGain)
    return;
  last_success_ = run_.end = end;
  runs.push_back(run_);
}

}  // namespace gpuwire::detail
