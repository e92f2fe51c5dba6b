#include "sending/send_command.h"

#include <fmt/core.h>

#include "config/load.h"
#include "measure/interrupt.h"
#include "measure/overwriting.h"
#include "record/output_file.h"
#include "run/live_warnings.h"
#include "send/find_stage.h"
#include "sending/sample_input.h"

namespace gpuwire::detail {
namespace {

/// Ends a call of the sender.
struct SendInterrupted : std::exception {};

/// One part of the input, ready to send.
struct SendablePart {
  SendablePart(const SampleInput& input, std::size_t number, Sender& sender)
      : part(input.parts[number]), array(input.array_of(number)), layout(sender.check(array)) {
    if (layout.slots == 0) return;
    const std::uint64_t in_group = ceil_div(layout.group_bytes, layout.slot_bytes);
    const std::uint64_t end = part.first_byte + layout.slots / in_group * layout.group_bytes;
    const auto slot_at = [&](std::uint64_t byte) {
      const std::uint64_t own = byte - part.first_byte;
      return own / layout.group_bytes * in_group + own % layout.group_bytes / layout.slot_bytes;
    };
    for (auto gap = std::ranges::lower_bound(input.gaps, part.first_byte, {},
                                             &SampleInput::Gap::first_byte);
         gap != input.gaps.end() && gap->first_byte < end; ++gap) {
      present.resize(layout.slots, 1);
      const std::uint64_t first = slot_at(gap->first_byte);
      std::fill_n(&present[first],
                  slot_at(std::min(gap->first_byte + gap->bytes, end) - 1) - first + 1, 0);
      if (gap->ends_short_slot)
        short_bytes.emplace_back(first, (gap->first_byte - part.first_byte) % layout.slot_bytes);
    }
  }

  /// Later laps go on from the last index and time.
  void send(Sender& sender, bool is_first_lap, std::size_t sample_bytes) const {
    std::vector<ShortSlot> short_slots;
    short_slots.reserve(short_bytes.size());
    for (const auto& [slot, bytes] : short_bytes)
      short_slots.push_back(
          {static_cast<std::uint32_t>(slot), static_cast<std::uint32_t>(bytes / sample_bytes)});
    sender.send(array,
                {is_first_lap ? part.index : std::nullopt, is_first_lap ? part.time : std::nullopt,
                 present, short_slots, part.segment});
  }

  SampleInput::Part part;
  Tensor array;
  SlotLayout layout;
  std::vector<std::uint8_t> present;
  std::vector<std::pair<std::uint64_t, std::uint64_t>> short_bytes;  ///< Each with its slot.
};

void write_sdp(const std::string& path, const Sender& sender) {
  const std::string text = sender.sdp();
  if (start_of(path, text.size() + 1) != text) require_replaceable(path);
  OutputFile file(path);
  file.write(text);
  file.commit();
}

void report_counters(const SenderCounters& seen, double seconds, Report& report) {
  report.print(
      fmt::format("Send complete: packets={} bytes={} control={} clipped={} lost={} duplicated={} "
                  "unsent={} seconds={:.3f}",
                  seen.packets, seen.bytes, seen.control, seen.clipped, seen.lost, seen.duplicated,
                  seen.unsent, seconds));
  report.results.push_back({{"packets", seen.packets},
                            {"bytes", seen.bytes},
                            {"control", seen.control},
                            {"clipped", seen.clipped},
                            {"lost", seen.lost},
                            {"duplicated", seen.duplicated},
                            {"unsent", seen.unsent},
                            {"seconds", seconds}});
}

}  // namespace

void send_command(const SendCommandOptions& options, Report& report) {
  report.settings = {{"config", options.config.path},
                     {"set", options.config.overrides},
                     {"input", options.input},
                     {"to", options.sender.to},
                     {"rate_gbit_per_s", or_null(options.sender.rate_gbps)},
                     {"loop", options.laps}};
  Document document = load_document(options.config.path, options.config.overrides);
  report.set_log_level(document.config.log_level);
  ReorderConfig& stage = find_stage(document.config, options.sender.stage);
  std::optional<SampleInput> input;
  if (!options.input.empty()) {
    input.emplace(options.input, stage).complete(stage);
    for (const std::string& warning : input->warnings) report.warn(warning);
  }

  SenderOptions settings = options.sender;
  std::optional<OutputFile> capture;
  if (!settings.capture.empty() && input) {
    require_replaceable(settings.capture);
    if (capture.emplace(settings.capture).is_regular()) settings.capture = capture->partial_path();
  }
  LiveWarnings warnings;
  settings.on_warning = warnings.handler();
  settings.on_wait = [&] {
    for (const std::string& warning : warnings.take()) report.warn_for_now(warning);
    if (interrupted()) throw SendInterrupted();
  };
  Sender sender(document.config, settings);
  std::vector<SendablePart> parts;
  for (std::size_t i = 0; input && i < input->parts.size(); ++i)
    parts.emplace_back(*input, i, sender);
  if (!options.sdp.empty()) write_sdp(options.sdp, sender);
  if (!input) return;

  report.info(fmt::format("sending {} to {}", options.input,
                          capture ? options.sender.capture : sender.destination()));
  const DataType type = parts.front().array.dtype;
  const std::size_t value_bytes = type.bytes() / (type.code == DataType::kComplex ? 2 : 1);
  const std::size_t sample_bytes =
      value_bytes * (stage.data_types && stage.data_types->complex ? 2 : 1);
  const TimePoint start = Clock::now();
  try {
    for (std::uint64_t lap = 0; options.laps == 0 || lap < options.laps; ++lap) {
      if (interrupted()) throw SendInterrupted();
      for (const SendablePart& part : parts) part.send(sender, lap == 0, sample_bytes);
    }
    sender.close();
  } catch (const SendInterrupted&) {
    report.warn("interrupted, so the rest was not sent");
  } catch (const Error& error) {
    report.fail(error);
  }
  sender.cancel();
  for (const std::string& warning : warnings.take()) report.warn(warning);
  report_counters(sender.counters(), to_seconds(Clock::now() - start), report);
  if (!capture || report.error()) return;
  capture->commit();
  if (options.sender.capture != settings.capture) mark_as_made_from_capture(options.sender.capture);
}

}  // namespace gpuwire::detail
