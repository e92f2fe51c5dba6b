// Each decoder, with the stage behind it; and `inspect` on the same packets.

#include <sys/mman.h>

#include "base/posix.h"
#include "config/defaults.h"
#include "fuzz/target.h"
#include "inspect/plot.h"
#include "reorder/stage.h"
#include "support/captures.h"
#include "support/instruments.h"

namespace gpuwire::test {
namespace {

/// After a byte of options, each packet has a byte for its length.
std::vector<Bytes> split_packets(const Bytes& input) {
  std::vector<Bytes> packets;
  for (std::size_t at = 1; at < input.size(); at += 1 + input[at])
    packets.push_back(slice(input, at + 1, input[at]));
  return packets;
}

std::vector<Bytes> seeds_of(const std::vector<Bytes>& packets) {
  Bytes joined;
  for (const Bytes& packet : packets)
    joined = std::move(joined) + big_endian(packet.size(), 1) + packet;
  return {Bytes{0} + joined, Bytes{0x1d} + joined, Bytes{0x22} + joined};
}

void check_batch(const Batch& batch, bool slots_are_even) {
  const std::span<const std::uint8_t> mask(batch.present(), batch.slots());
  require(
      std::count(mask.begin(), mask.end(), 1) == static_cast<std::ptrdiff_t>(batch.present_count()),
      "the mask has the count");
  const Bytes data = bytes_of({batch.data(), batch.size_bytes()});
  for (std::size_t slot = 0; slots_are_even && slot < mask.size(); ++slot) {
    require(
        mask[slot] != 0 || std::ranges::count(batch.short_slots(), slot, &ShortSlot::slot) != 0 ||
            slice(data, slot * batch.slot_bytes(), batch.slot_bytes()) == Bytes(batch.slot_bytes()),
        "an absent slot is zeros");
  }
}

bool feed_stage(const ReorderMethod& method, const Bytes& input) {
  if (input.empty()) return false;
  const int options = input[0];
  ReorderConfig config{
      .reorder_type = ReorderType::cpu, .method = method, .offset_base = OffsetBase::udp_payload};
  config.payload_byte_offset = method.axes.empty() && !method.byte_offset ? 0 : 12;
  config.open_batches = 2 + (options & 3);
  config.keep_header_bytes = options & 4;
  config.trailer_bytes = options >> 6;
  if ((options & 8) != 0) config.data_types = {SampleType::int12, SampleType::fp16};
  if ((options & 16) != 0 && method.vdif) config.data_types = {.input_from_header = true};
  if ((options & 9) == 9 && method.vita49) config.data_types = {.input_from_header = true};
  if (method.oran) config.data_types = {SampleType::bfp9, SampleType::fp16};
  if ((options & 32) != 0 && method.vita49) config.method.vita49 = {4, {0, 1}};
  if ((options & 16) != 0 && method.vita49) config.method.vita49->sample_rate = {8000};
  if ((options & 16) != 0 && method.rfc4175) config.method.rfc4175->frame_rate = {60};
  detail::fill_stage_defaults(config, std::nullopt);
  detail::Stage stage(
      {.config = config, .output = {.prefault = false}, .buffers = 8, .buffer_bytes = 1 << 16},
      nullptr);

  const auto take = [&] {
    while (const auto batch = stage.pool().next({}, std::nullopt)) {
      if (!batch->is_empty()) check_batch(*batch, !method.gvsp);
    }
  };
  std::uint64_t pushed = 0;
  for (const Bytes& payload : split_packets(input)) {
    const Bytes own = payload;  // Freed after the push, so that ASan sees a late read.
    const Packet packet{address_of(own.empty() ? input : own),
                        static_cast<std::uint32_t>(own.size()), Framing::udp_payload};
    stage.push({&packet, 1}, {}, {.all = static_cast<std::int64_t>(++pushed * (own.size() + 1))});
    take();
  }
  stage.finish();
  take();
  require(stage.counters().received == pushed, "each packet is counted once");
  return stage.counters().placed != 0;
}

std::vector<Bytes> axes_packets() {
  std::vector<Bytes> packets;
  packets.reserve(24);
  for (std::uint64_t i = 0; i < 24; ++i)
    packets.push_back(big_endian(7 + i / 12, 4) + big_endian(i / 2 % 6 * 1000 / 6, 4) +
                      big_endian(i % 2, 4) + noise(12, i));
  return packets;
}

std::vector<Bytes> vita49_packets() {
  const Bytes context = big_endian(1 << 21 | 1 << 15, 4) + big_endian(8000ULL << 20, 8) +
                        big_endian(0xa00002cb00000000, 8);
  std::vector<Bytes> packets{vita_packet({.type = 4}, context)};
  for (std::uint64_t i = 0; i < 20; ++i)
    packets.push_back(
        vita_packet({.count = i, .seconds = 5, .fraction = i * 1'000'000'000}, noise(12, i)));
  return packets;
}

std::vector<Bytes> vdif_packets() {
  std::vector<Bytes> packets;
  packets.reserve(20);
  for (std::uint64_t i = 0; i < 20; ++i)
    packets.push_back(vdif_frame({i / 8, i / 2 % 4, i % 2}, noise(24, i)));
  return packets;
}

std::vector<Bytes> spead_heaps() {
  const Bytes descriptor = spead_packets({1, {{0x14, 0x4300}, {0x13, 0, false}}}, {'i', 0, 8})[0];
  std::vector<Bytes> packets = spead_packets({99, {{5, 0, false}}}, descriptor);
  for (std::uint64_t i = 0; i < 8; ++i) {
    packets = packets +
              spead_packets(
                  {i + 1, {{0x1600, i / 2 * 16}, {0x4101, i % 2}, {0x4300, 0, false}}, 8, i > 4},
                  noise(24, i));
  }
  return packets;
}

std::vector<Bytes> rtp_packets() {
  std::vector<Bytes> packets;
  packets.reserve(90);
  for (std::uint64_t i = 0; i < 90; ++i) {
    packets.push_back(rtp_packet({.sequence = i,
                                  .timestamp = i * 48,
                                  .ssrc = i < 20 ? 1U : 2U,
                                  .payload_type = 11,
                                  .csrcs = i % 2,
                                  .padding = i % 3},
                                 noise(18, i)));
  }
  return packets;
}

std::vector<Bytes> video_frames() {
  std::vector<Bytes> packets;
  for (RtpFields rtp; rtp.timestamp < 6000; rtp.timestamp += 1500)
    packets = packets + video_packets({12, 20}, rtp, noise(90, rtp.timestamp));
  return packets;
}

std::vector<Bytes> gvsp_frames() {
  std::vector<Bytes> packets;
  for (std::uint64_t id = 1; id < 5; ++id)
    packets = packets + gvsp_packets({id, 32, false, 9, 0x02080000}, noise(90, id));
  return packets;
}

std::vector<Bytes> oran_messages() {
  std::vector<Bytes> packets;
  packets.reserve(20);
  for (std::uint32_t i = 0; i < 20; ++i) {
    const Bytes frame = oran_frame({i % 2, i / 2, i / 2 + i / 10 * 9},
                                   {{0, noise(56, i)}, {2 + i % 3 / 2, noise(28, i)}});
    packets.push_back(slice(frame, 14, frame.size()));
  }
  return packets;
}

std::vector<Bytes> offset_packets() {
  std::vector<Bytes> packets;
  packets.reserve(20);
  for (std::uint64_t i = 0; i < 20; ++i)
    packets.push_back(big_endian(65400 + 17 * i, 2) + Bytes(10) + noise(17, i));
  return packets;
}

bool feed_axes(const Bytes& input) {
  const AxisConfig time{.fields = {{{0, 32}, 1000}, {{32, 32}}},
                        .step = {1000, 6},
                        .per_batch = 4,
                        .rate = Ratio{1000},
                        .epoch_ns = 0};
  return feed_stage({.axes = {time, {.fields = {{{64, 32}}}, .count = 2}}}, input);
}

bool feed_spead(const Bytes& input) {
  return feed_stage({.spead = SpeadMethod{24,
                                          {{.item = 0x1600, .step = {16}, .per_batch = 2},
                                           {.item = 0x4101, .count = 2}}}},
                    input);
}

bool inspect_packets(const Bytes& input) {
  std::vector<Bytes> frames;
  for (const Bytes& payload : split_packets(input)) frames.push_back(frame(payload));
  const Bytes capture = capture_of(frames);
  const detail::FileDescriptor file(memfd_create("capture", MFD_CLOEXEC));
  require(write(file.get(), capture.data(), capture.size()) == std::ssize(capture),
          "a memfd takes it");
  detail::Diagnostics diagnostics;
  const auto flows =
      detail::survey_capture("/proc/self/fd/" + std::to_string(file.get()), diagnostics);
  if (flows.empty()) return false;
  const auto choice = detail::choose_reading(
      flows[0], detail::analyse_flow(detail::heads_of({flows.data()})), flows, true);
  return !detail::plot_flow(flows[0], choice ? &*choice : nullptr).empty() && choice;
}

std::vector<Bytes> every_kind() {
  std::vector<Bytes> seeds;
  for (const auto make : {axes_packets, vita49_packets, vdif_packets, spead_heaps, rtp_packets,
                          video_frames, gvsp_frames, oran_messages})
    seeds.push_back(seeds_of(make())[0]);
  return seeds;
}

}  // namespace

const FuzzTarget kAxesFuzz{"axes", feed_axes, [] { return seeds_of(axes_packets()); }};
const FuzzTarget kVita49Fuzz{
    "vita49", [](const Bytes& input) { return feed_stage({.vita49 = Vita49Method{4}}, input); },
    [] { return seeds_of(vita49_packets()); }};
const FuzzTarget kVdifFuzz{
    "vdif",
    [](const Bytes& input) { return feed_stage({.vdif = VdifMethod{2, 4, {0, 1}}}, input); },
    [] { return seeds_of(vdif_packets()); }};
const FuzzTarget kOranFuzz{
    "oran",
    [](const Bytes& input) { return feed_stage({.oran = OranMethod{{0, 1}, 4, 30, 2}}, input); },
    [] { return seeds_of(oran_messages()); }};
const FuzzTarget kByteOffsetFuzz{
    "byte_offset",
    [](const Bytes& input) {
      return feed_stage({.byte_offset = ByteOffsetMethod{{{{0, 16}}}, 48, 12}}, input);
    },
    [] { return seeds_of(offset_packets()); }};
const FuzzTarget kSpeadFuzz{"spead", feed_spead, [] { return seeds_of(spead_heaps()); }};
const FuzzTarget kRtpFuzz{
    "rtp", [](const Bytes& input) { return feed_stage({.rtp = RtpMethod{4}}, input); },
    [] { return seeds_of(rtp_packets()); }};
const FuzzTarget kRfc4175Fuzz{
    "rfc4175",
    [](const Bytes& input) { return feed_stage({.rfc4175 = Rfc4175Method{12, 3, 30}}, input); },
    [] { return seeds_of(video_frames()); }};
const FuzzTarget kGvspFuzz{
    "gvsp", [](const Bytes& input) { return feed_stage({.gvsp = GvspMethod{90}}, input); },
    [] { return seeds_of(gvsp_frames()); }};
const FuzzTarget kInspectFuzz{"inspect", inspect_packets, every_kind};

}  // namespace gpuwire::test
