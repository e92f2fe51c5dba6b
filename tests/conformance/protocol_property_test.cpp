// Random senders of each protocol, over a lossy and disorderly network, through each path of a
// stage. What must come out is the sender's own samples, with zeros for the slots that lost a
// packet.

#include <numeric>
#include <set>

#include "config/method.h"
#include "config/sample_types.h"
#include "support/dice.h"
#include "support/instruments.h"
#include "support/stage_paths.h"

namespace gpuwire::test {
namespace {

class Broadcast : public Dice {
 public:
  explicit Broadcast(std::uint64_t seed) : Dice(seed) {
    config_.open_batches = 8;
    if (!one_in(4)) config_.data_types = any_types();
    group_ = detail::group_of(config_.data_types).bytes;
  }

  void send_vita49();
  void send_vdif();
  void send_spead();
  void send_rtp();
  void send_rfc4175();
  void send_gvsp();

  /// Returns the counters, to show that the scenarios covered what they should.
  ReorderCounters check(const StagePath& path) {
    const std::vector<std::vector<Sent>> pushes = transmit();
    const Bytes expected = expected_samples();
    const StageResult result =
        run_stage(path, config_, pushes, batches_ + 2, expected.size() / batches_);
    const ReorderCounters& seen = result.counters;
    SCOPED_TRACE(testing::PrintToString(seen) + "\n" + result.warnings);
    EXPECT_EQ(seen.received, received_);
    EXPECT_EQ(seen.placed, placed_);
    EXPECT_EQ(seen.control, control_);
    EXPECT_EQ(seen.missing, lost_slots_.size());
    EXPECT_EQ(seen.malformed + seen.outside + seen.overrun + seen.resyncs + seen.padded, 0);
    // Ids count from the first packet to arrive, which may be one from after the wrap.
    if (id_after_wrap_ && result.batches.at(0).id < 0) first_id_ -= *id_after_wrap_;
    EXPECT_EQ(result.batches.at(0).id, first_id_);
    EXPECT_TRUE(result.samples() == expected);
    EXPECT_THAT(result.warnings, Not(HasSubstr("two senders")));
    std::set<std::size_t> absent;
    for (std::size_t slot = 0; slot < slot_count(); ++slot) absent.insert(slot);
    for (const Delivered& batch : result.batches) {
      for (std::size_t slot = 0; slot < batch.present.size(); ++slot) {
        if (batch.present[slot] != 0)
          absent.erase((batch.id - first_id_) * slots_per_batch_ + slot);
      }
    }
    EXPECT_EQ(absent, lost_slots_);
    return seen;
  }

 private:
  struct Outgoing {
    Bytes payload;
    std::vector<std::size_t> slots;  ///< Those that it has samples of. None in a control packet.
    bool may_be_lost = true;
  };

  /// A size that is whole groups of samples, and a multiple of `unit`.
  std::size_t any_size(std::size_t unit, std::size_t about) {
    const std::size_t step = std::lcm(group_, unit);
    return (1 + below(about / step + 1)) * step;
  }

  void make_samples(std::size_t slots_per_batch, std::size_t slot_bytes,
                    std::size_t batch_bytes = 0) {
    batches_ = 3 + below(6);
    slots_per_batch_ = slots_per_batch;
    slot_bytes_ = slot_bytes;
    batch_bytes_ = batch_bytes != 0 ? batch_bytes : slots_per_batch * slot_bytes;
    samples_ = noise(batches_ * batch_bytes_, random_());
  }
  std::size_t slot_count() const { return batches_ * slots_per_batch_; }
  Bytes samples_of(std::size_t slot) const {
    return slice(samples_, slot * slot_bytes_, slot_bytes_);
  }

  /// The first and the last slot always arrive, so that every loss lies between them.
  std::vector<std::vector<Sent>> transmit() {
    const std::size_t loss = pick({0, 40, 12});
    const std::size_t twice = pick({0, 0, 10});
    std::vector<Bytes> wire;
    for (std::size_t i = 0; i < outgoing_.size(); ++i) {
      const Outgoing& packet = outgoing_[i];
      const bool is_safe = i < 8 || packet.slots.empty() || packet.slots.front() == 0 ||
                           packet.slots.back() + 1 == slot_count();
      if (packet.may_be_lost && !is_safe && one_in(loss)) {
        lost_slots_.insert(packet.slots.begin(), packet.slots.end());
        continue;
      }
      const std::size_t copies = one_in(twice) ? 2 : 1;
      wire.insert(wire.end(), copies, packet.payload);
      placed_ += packet.slots.empty() ? 0 : 1;
      control_ += packet.slots.empty() ? copies : 0;
    }
    const auto depth = static_cast<std::ptrdiff_t>(1 + below(deepest_shuffle_));
    // The first packet of samples stays first, since nothing can wait for what came before it.
    const auto first =
        std::ranges::find_if(outgoing_, [](auto& each) { return !each.slots.empty(); });
    for (auto group = std::ranges::find(wire, first->payload) + 1; wire.end() - group >= depth;
         group += depth)
      std::shuffle(group, group + depth, random_);
    received_ = wire.size();

    const std::size_t longest_push = pick({1, 7, 300});
    std::vector<std::vector<Sent>> pushes;
    for (const Bytes& payload : wire) {
      if (pushes.empty() || one_in(longest_push)) pushes.emplace_back();
      pushes.back().push_back(one_in(2)
                                  ? Sent{payload, Framing::udp_payload}
                                  : Sent{frame(payload, {.vlan_tags = pick({0, 1})}) + Bytes(4)});
    }
    return pushes;
  }

  /// Every group of samples that has a byte in a lost slot is zeros.
  Bytes expected_samples() const {
    const std::size_t group_output = convert(config_.data_types, Bytes(group_)).size();
    Bytes expected = convert(config_.data_types, samples_);
    for (const std::size_t slot : lost_slots_) {
      const std::size_t start = slot / slots_per_batch_ * batch_bytes_;
      const std::size_t first = start + slot % slots_per_batch_ * slot_bytes_;
      for (std::size_t at = first; at < std::min(first + slot_bytes_, start + batch_bytes_); ++at)
        std::fill_n(&expected[at / group_ * group_output], group_output, 0);
    }
    return expected;
  }

  ReorderConfig config_;
  std::size_t group_;
  Bytes samples_;
  std::size_t batches_ = 0;
  std::size_t slots_per_batch_ = 0;
  std::size_t slot_bytes_ = 0;
  std::size_t batch_bytes_ = 0;
  std::int64_t first_id_ = 0;
  std::optional<std::int64_t> id_after_wrap_;
  std::size_t deepest_shuffle_ = 6;
  std::vector<Outgoing> outgoing_;

  std::set<std::size_t> lost_slots_;
  std::uint64_t received_ = 0;
  std::uint64_t placed_ = 0;
  std::uint64_t control_ = 0;
};

void Broadcast::send_vita49() {
  constexpr std::uint64_t kSampleRate = 2'000'000;
  Vita49Method& method = config_.method.vita49.emplace(Vita49Method{pick({4U, 8U, 10U})});
  if (one_in(2)) method.stream_ids = {9, 0x80000000, 4};
  const std::size_t streams = std::max<std::size_t>(1, method.stream_ids.size());
  make_samples(method.packets_per_batch * streams, any_size(4, 300));
  VitaFields fields{.type = streams == 1 && one_in(3) ? 0U : 1U,
                    .is_difi = one_in(2),
                    .tsi = pick({0U, 1U, 2U}),
                    .tsf = pick({1U, 2U, 2U, 3U}),
                    .has_trailer = one_in(3)};
  if (streams == 1 && one_in(5)) fields.tsf = 0;
  if (fields.tsf == 0) deepest_shuffle_ = 2;
  const bool is_complex = config_.data_types && config_.data_types->complex;
  const std::uint64_t samples =
      detail::samples_in(config_.data_types, slot_bytes_) / (is_complex ? 2 : 1);
  // The second changes during the stream.
  std::uint64_t first = 0;
  if (config_.data_types && fields.tsf != 0 && one_in(2)) {
    method.sample_rate = {kSampleRate};
    first_id_ = static_cast<std::int64_t>(5 * kSampleRate / samples / method.packets_per_batch) - 1;
    first = first_id_ * method.packets_per_batch;
  }
  const std::uint64_t start = method.sample_rate ? first * samples : 5 * kSampleRate - 9 * samples;
  for (std::size_t slot = 0; slot < slot_count(); ++slot) {
    const std::uint64_t sample = start + slot / streams * samples;
    const bool has_seconds = fields.tsi != 0 && fields.tsf != 3;
    fields.stream_id = streams == 1 ? 77 : method.stream_ids[slot % streams];
    fields.count = slot / streams + slot % streams * 5;
    fields.seconds = sample / kSampleRate;
    fields.fraction = has_seconds ? sample % kSampleRate : sample;
    if (fields.tsf == 2) fields.fraction = fields.fraction * 500'000 + below(1000);
    outgoing_.push_back({vita_packet(fields, samples_of(slot)), {slot}});
    if (one_in(9))
      outgoing_.push_back({vita_packet({.type = pick({4U, 5U}), .stream_id = 9}, Bytes(80)), {}});
  }
}

void Broadcast::send_vdif() {
  while (config_.data_types && (32 % detail::bits_of(config_.data_types->input_type) != 0))
    config_.data_types = any_types();
  group_ = detail::group_of(config_.data_types).bytes;
  const std::uint32_t bits =
      config_.data_types ? detail::bits_of(config_.data_types->input_type) : 2;
  VdifMethod& method = config_.method.vdif.emplace(VdifMethod{pick({2U, 5U}), 10});
  if (one_in(2)) method.threads = {1, 1023, 0};
  const std::size_t threads = std::max<std::size_t>(1, method.threads.size());
  make_samples(method.frames_per_batch * threads, any_size(8, 300));
  const bool is_legacy = one_in(3);
  const bool has_serial_numbers = one_in(4);
  first_id_ = 123456789;
  for (std::size_t slot = 0; slot < slot_count(); ++slot) {
    const std::uint64_t index = first_id_ * method.frames_per_batch + slot / threads;
    const Bytes serial = has_serial_numbers ? little_endian(slot, 8) : Bytes();
    const VdifFields fields{
        index / 10, index % 10, threads == 1 ? 3 : method.threads[slot % threads], 40, bits,
        false,      is_legacy};
    outgoing_.push_back({serial + vdif_frame(fields, samples_of(slot)), {slot}});
    if (one_in(15))
      outgoing_.push_back({serial + vdif_frame({.is_invalid = true}, samples_of(0)), {}});
  }
}

void Broadcast::send_spead() {
  constexpr std::uint64_t kStep = 4096;
  const std::uint32_t rows = pick({1, 3});
  const std::uint32_t bands = pick({1, 2});
  make_samples(std::size_t{rows} * 2 * bands, any_size(1, 600));
  config_.method.spead = {static_cast<std::uint32_t>(slot_bytes_),
                          {{.item = 0x1600, .step = {kStep}, .per_batch = rows},
                           {.item = 0x4101, .values = {7, 3}},
                           {.item = 0x4103, .step = {256}, .base = 512, .count = bands}}};
  SpeadFields fields{.packet_bytes = slot_bytes_ / pick({1, 3, 7}) + 1 + below(9),
                     .repeats_pointers = one_in(2),
                     .value_bytes = pick({5, 6})};
  deepest_shuffle_ = 12;
  // The timestamp wraps during the stream.
  first_id_ = static_cast<std::int64_t>((1ULL << 8 * fields.value_bytes) / kStep / rows) - 2;
  if (rows == 1) id_after_wrap_ = first_id_ + 2;
  for (std::size_t slot = 0; slot < slot_count(); ++slot, fields.count += 3) {
    // Descriptors come in a heap of their own, or before the samples in theirs.
    const std::size_t descriptor_bytes = one_in(5) ? 1 + below(300) : 0;
    if (one_in(8)) {
      fields.pointers = {{5, 0, false}};
      for (const Bytes& packet : spead_packets(fields, noise(200, 1)))
        outgoing_.push_back({packet, {}});
      ++fields.count;
    }
    fields.pointers = {{0x1600, (first_id_ * rows + slot / bands / 2) * kStep},
                       {0x4101, slot / bands % 2 == 0 ? 7U : 3U},
                       {0x4103, 512 + slot % bands * 256},
                       {0x4300, descriptor_bytes, false}};
    if (descriptor_bytes != 0) fields.pointers.insert(fields.pointers.begin(), {5, 0, false});
    for (std::size_t end = 0; const Bytes& packet : spead_packets(
                                  fields, Bytes(descriptor_bytes, 1) + samples_of(slot))) {
      const bool has_pointers_for_all = end == 0 && !fields.repeats_pointers;
      end += fields.packet_bytes;
      outgoing_.push_back({packet,
                           end > descriptor_bytes ? std::vector{slot} : std::vector<std::size_t>(),
                           !has_pointers_for_all});
    }
  }
}

void Broadcast::send_rtp() {
  const std::uint32_t rows = pick({4, 16});
  config_.method.rtp = {rows};
  make_samples(rows, any_size(1, 300));
  first_id_ = 65536 / rows - 2;
  RtpFields fields{.sequence = static_cast<std::uint64_t>(first_id_) * rows,
                   .timestamp = UINT32_MAX - 999};
  const std::uint64_t ticks = pick({0, 48, 160});
  for (std::size_t slot = 0; slot < slot_count();
       ++slot, ++fields.sequence, fields.timestamp += ticks) {
    fields.csrcs = pick({0, 0, 1, 15});
    fields.extension_words = one_in(3) ? std::optional(below(40)) : std::nullopt;
    fields.padding = pick({0, 0, 1, 200});
    outgoing_.push_back({rtp_packet(fields, samples_of(slot)), {slot}});
    if (one_in(20)) outgoing_.push_back({Bytes{0x80, 200, 0, 6} + Bytes(24), {}});
  }
}

void Broadcast::send_rfc4175() {
  const std::size_t height = 3 + below(9);
  make_samples(height, any_size(5, 300));
  const VideoFields fields{slot_bytes_ / 5 * 2, 5 * (1 + slot_bytes_ * pick({1, 2, 9}) / 20)};
  Rfc4175Method& method = config_.method.rfc4175.emplace(
      Rfc4175Method{static_cast<std::uint32_t>(fields.width), static_cast<std::uint32_t>(height),
                    static_cast<std::uint32_t>(slot_bytes_)});
  if (one_in(2)) method.frame_rate = {60000, 1001};
  const std::uint64_t first = (1ULL << 33) / 3003 - 2;
  first_id_ = method.frame_rate ? first : 0;
  deepest_shuffle_ = 3;
  RtpFields rtp{.sequence = 65500};
  for (std::size_t number = 0; number < batches_; ++number) {
    rtp.timestamp = (first + number) * 3003 / 2 + 9;
    std::size_t at = number * batch_bytes_;
    for (const Bytes& packet : video_packets(fields, rtp, slice(samples_, at, batch_bytes_))) {
      const std::size_t end = std::min(at + fields.packet_bytes, (number + 1) * batch_bytes_);
      std::vector<std::size_t> lines((end - 1) / slot_bytes_ + 1 - at / slot_bytes_);
      std::iota(lines.begin(), lines.end(), std::exchange(at, end) / slot_bytes_);
      outgoing_.push_back({packet, lines});
    }
  }
}

void Broadcast::send_gvsp() {
  const std::size_t frame_bytes = any_size(1, 3000);
  GvspFields fields{
      .packet_bytes = std::min(frame_bytes, frame_bytes / pick({1, 2, 11}) + 1 + below(20)),
      .has_extended_ids = one_in(2),
      .pixel_format = 0x02080000};  // It leaves the type open.
  make_samples((frame_bytes - 1) / fields.packet_bytes + 1, fields.packet_bytes, frame_bytes);
  config_.method.gvsp = {static_cast<std::uint32_t>(frame_bytes)};
  deepest_shuffle_ = 3;
  first_id_ = 65534;
  for (std::size_t number = 0; number < batches_; ++number) {
    fields.block_id =
        fields.has_extended_ids ? first_id_ + number : (first_id_ + number - 1) % 65535 + 1;
    const std::vector<Bytes> packets =
        gvsp_packets(fields, slice(samples_, number * frame_bytes, frame_bytes));
    for (std::size_t i = 0; i < packets.size(); ++i) {
      const bool has_pixels = i != 0 && i + 1 != packets.size();
      outgoing_.push_back({packets[i], has_pixels ? std::vector{number * slots_per_batch_ + i - 1}
                                                  : std::vector<std::size_t>()});
    }
  }
}

class ProtocolProperty : public OnEachPath {
 protected:
  static void check(void (Broadcast::*send)()) {
    std::uint64_t missing = 0;
    std::uint64_t duplicate = 0;
    // Each path has seeds of its own. The decoders are the same on all.
    const std::uint64_t first = std::hash<std::string>()(GetParam().name);
    const std::uint64_t count = GetParam().type == ReorderType::cpu ? 150 : 40;
    for (std::uint64_t seed = first; seed != first + count && !HasFailure(); ++seed) {
      SCOPED_TRACE(seed);
      Broadcast broadcast(seed);
      (broadcast.*send)();
      const ReorderCounters seen = broadcast.check(GetParam());
      missing += seen.missing;
      duplicate += seen.duplicate;
    }
    EXPECT_GT(std::min(missing, duplicate), 0);
  }
};

// clang-format off
TEST_P(ProtocolProperty, Vita49GivesWhatWasSent) { check(&Broadcast::send_vita49); }
TEST_P(ProtocolProperty, VdifGivesWhatWasSent) { check(&Broadcast::send_vdif); }
TEST_P(ProtocolProperty, SpeadGivesWhatWasSent) { check(&Broadcast::send_spead); }
TEST_P(ProtocolProperty, RtpGivesWhatWasSent) { check(&Broadcast::send_rtp); }
TEST_P(ProtocolProperty, Rfc4175GivesWhatWasSent) { check(&Broadcast::send_rfc4175); }
TEST_P(ProtocolProperty, GvspGivesWhatWasSent) { check(&Broadcast::send_gvsp); }
// clang-format on

INSTANTIATE_TEST_SUITE_P(Paths, ProtocolProperty, testing::ValuesIn(kStagePaths),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace gpuwire::test
