#include "gpuwire/trigger.h"

#include <fmt/core.h>

namespace gpuwire {
namespace {

RecordCounters save(Reader reader, Recorder recorder, const std::string& path) {
  for (Batch batch : reader.batches()) {
    if (!recorder.write(std::move(batch), std::chrono::nanoseconds::max())) break;
  }
  recorder.close();
  const ReaderCounters seen = reader.counters();
  if (seen.batches == 0)
    throw Error(Layer::input, "the history has no batch of the stretch for " + path,
                "Trigger sooner, or raise the stage's history.");
  if (seen.skipped == 0) return recorder.counters();
  throw Error(Layer::system,
              fmt::format("{} lacks {} batches, which left the history before they were written",
                          path, seen.skipped),
              "Use a faster disk, or raise the stage's history.");
}

}  // namespace

std::future<RecordCounters> trigger(const std::string& name, const std::string& path,
                                    const ReaderOptions& stretch) {
  if (!stretch.end && !stretch.last)
    throw Error(Layer::config, "a trigger needs an end, or the number of last seconds",
                "Give one.");
  Recorder recorder(path, {.format = RecordFormat::samples});
  return std::async(std::launch::async, save, Reader(name, stretch), std::move(recorder), path);
}

}  // namespace gpuwire
