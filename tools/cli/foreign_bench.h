#pragma once

#include "bench/batches/batches.h"
#include "bench/pipeline/pipeline.h"
#include "bench/xfer/xfer_loop.h"

namespace gpuwire::detail {

/// The timed loops of benchmarks, written in another language.
struct ForeignLoops {
  std::string language;              ///< With its version.
  std::vector<std::string> program;  ///< The words that start the benchmarks again.
  MakeXferLoop xfer;
  BatchLoop batches;
  PipelineLoop pipeline;
};

/// Runs `xfer`, `batches` or `pipeline`, whichever `arguments` begin with. Returns the exit status.
int execute_foreign_bench(const ForeignLoops& loops, const std::vector<std::string>& arguments);

}  // namespace gpuwire::detail
