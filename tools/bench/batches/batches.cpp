// `batches`: another language's loop over a stage's batches, in turns with the same in C++.

#include "bench/batches/batches.h"

#include "base/diagnostics.h"
#include "base/thread.h"
#include "bench/common/loopback_source.h"
#include "measure/interrupt.h"
#include "measure/preflight.h"
#include "measure/samples.h"
#include "measure/spread.h"
#include "measure/sweep.h"
#include "traffic/generator.h"

namespace gpuwire::detail {
namespace {

double time_in_cpp(Reorder& stage, std::uint32_t count) {
  const TimePoint start = Clock::now();
  while (count > 0 && !interrupted() && !stage.ended()) count -= stage.next(50ms) ? 1 : 0;
  return to_seconds(Clock::now() - start);
}

struct Rates {
  std::vector<double> cpp;
  std::vector<double> foreign;
};

Rates take_turns(const BatchesBenchOptions& options, const std::string& library, Stream& stream,
                 double batch_bytes) {
  Reorder& stage = stream.reorder("samples");
  const double gb = batch_bytes * options.batches * 1e-9;
  options.loop(stream, stage, options.batches, library);  // Imports the library, too.
  time_in_cpp(stage, options.batches);  // What overran during the import has passed by then.
  const std::uint64_t missing = stage.counters().missing;
  Rates rates;
  for (std::uint32_t i = 0; i < options.iters && !interrupted(); ++i) {
    rates.cpp.push_back(gb / time_in_cpp(stage, options.batches));
    rates.foreign.push_back(gb / options.loop(stream, stage, options.batches, library));
  }
  if (stage.counters().missing == missing) return rates;
  throw Error(Layer::measurement, "a loop fell behind and lost packets, so its rate would flatter",
              "Run it again on an idle machine.");
}

}  // namespace

void bench_batches(const BatchesBenchOptions& options, Report& report) {
  const auto gpu = uses_gpu(options, report) ? std::optional(options.gpu) : std::nullopt;
  const std::string library = !options.library.empty() ? options.library : gpu ? "torch" : "numpy";
  if (library == (gpu ? "numpy" : "cupy")) {
    throw Error(Layer::config, library + " cannot use the memory of that --device",
                "NumPy goes with cpu, CuPy with gpu, and PyTorch with either.");
  }
  report.settings.insert(report.settings.end(), {{"batches", std::uint64_t{options.batches}},
                                                 {"iters", std::uint64_t{options.iters}}});
  preflight(report, gpu);
  Sweep sweep(report,
              {{"library", "Library"},
               {"memory", "Memory"},
               {"batch_bytes", "Batch(B)"},
               {"bw_gb_per_s", "GB/s", 2, 7},
               {"limit_gb_per_s", "C++(GB/s)", 2},
               {"ratio", "Ratio", 3}},
              options);

  const Document source = loopback_source(options.size, options.batch_bytes, gpu);
  const Traffic traffic(source.workload.tx.front(), source.config);
  const std::uint64_t batch_bytes = std::uint64_t{traffic.layout().slots} * options.size;
  Stream stream(source.config);
  Generator generator(traffic, stream, source.config);
  Diagnostics diagnostics;
  Rates rates;
  std::jthread sender =
      start_thread("gw-generate", {}, [&] { diagnostics.guard([&] { generator.run(); }); });
  diagnostics.guard(
      [&] { rates = take_turns(options, library, stream, static_cast<double>(batch_bytes)); });
  generator.stop();
  stream.stop();
  sender.join();
  if (const auto error = stream.error() ? stream.error() : diagnostics.error()) throw Error(*error);

  sweep.run([&] {
    if (interrupted()) return;
    std::vector<double> ratios;
    for (std::size_t i = 0; i < rates.cpp.size(); ++i) {
      ratios.push_back(rates.foreign[i] / rates.cpp[i]);
      sweep.samples.add({{"bw_gb_per_s", rates.foreign[i]}, {"limit_gb_per_s", rates.cpp[i]}});
    }
    sweep.add({{"library", library},
               {"memory", gpu ? "device" : "host"},
               {"sample_bytes", std::uint64_t{options.size}},
               {"batch_bytes", batch_bytes},
               {"bw_gb_per_s", median(rates.foreign)},
               {"limit_gb_per_s", median(rates.cpp)},
               {"ratio", median(ratios)}},
              {describe_rate(median(rates.foreign), rates.foreign)});
  });
}

}  // namespace gpuwire::detail
