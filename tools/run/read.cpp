// `read`: a reader of a published stage, which writes the batches to files or only counts them.

#include <fmt/core.h>

#include "measure/interrupt.h"
#include "record/pipe.h"
#include "run/run.h"

namespace gpuwire::detail {

void read_command(const ReadOptions& options, Report& report) {
  report.settings = {{"name", options.name},
                     {"monitor", options.reader.monitor},
                     {"seconds", options.seconds},
                     {"output", options.output.path.empty() ? Cell() : Cell(options.output.path)}};
  std::optional<StageOutput> output;
  if (!options.output.path.empty()) output.emplace(options.output, StreamFormat{}, false);
  ReaderOptions chosen = options.reader;
  chosen.on_warning = [&](const std::string& warning) { report.warn(warning); };
  const TimePoint given_up = deadline_after(std::exchange(chosen.wait_for_publisher, 100ms));
  std::optional<Reader> reader;
  while (!reader) {
    try {
      reader.emplace(options.name, chosen);
    } catch (const Error& error) {
      if (error.layer() != Layer::connection || interrupted() || Clock::now() >= given_up) throw;
      sleep_until_interrupted(deadline_after(10ms));
    }
  }
  report.info(fmt::format("reading '{}'", options.name));

  const TimePoint end =
      options.seconds == 0 ? kNever : deadline_after(from_seconds(options.seconds));
  give_up_stalled_pipes_from(end);
  std::uint64_t bytes = 0;
  std::uint64_t absent_slots = 0;
  try {
    while (!reader->ended() && !interrupted() && Clock::now() < end) {
      if (const std::optional<Batch> batch = reader->next(50ms)) {
        if (output) output->files().write(*batch);
        bytes += batch->size_bytes();
        absent_slots += batch->slots() - batch->present_count();
      }
      if (!output) continue;
      output->files().update_if_due();
      output->report_moves(report);
    }
  } catch (const Error& error) {
    report.fail(error);
  }
  if (const std::optional<Error> error = reader->error()) report.fail(*error);
  const ReaderCounters seen = reader->counters();
  report.print(
      fmt::format("Read {}: name={} batches={} bytes={} absent_slots={} skipped_batches={}",
                  report.error() ? "incomplete" : "complete", options.name, seen.batches, bytes,
                  absent_slots, seen.skipped));
  report.extras.insert(report.extras.end(), {{"read/batches", seen.batches},
                                             {"read/bytes", bytes},
                                             {"read/absent_slots", absent_slots},
                                             {"read/skipped_batches", seen.skipped}});
  const bool is_stretch = chosen.start || chosen.end || chosen.last;
  if (is_stretch && seen.batches == 0)
    report.fail(Error(Layer::input, "the history has no batch of that stretch",
                      "Ask sooner, or raise the stage's history."));
  if (is_stretch && seen.skipped != 0) {
    report.fail(
        Error(Layer::system,
              fmt::format("{} batches left the history before they were written", seen.skipped),
              "Use a faster disk, or raise the stage's history."));
  }
  if (output) output->close(report);
}

}  // namespace gpuwire::detail
