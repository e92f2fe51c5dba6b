// The flags of the benchmarks whose timed loop is in another language.

#include "cli/flag_kinds.h"
#include "cli/foreign_bench.h"

namespace gpuwire::detail {
namespace {

void add_xfer(CLI::App& app, const ForeignLoops& loops, std::span<char*> arguments,
              Invocation& invocation) {
  XferOptions& options = add_bench_xfer(app, arguments, invocation);
  options.arguments = loops.program;
  options.arguments.insert(options.arguments.end(), arguments.begin() + 1, arguments.end());
  options.make_loop = loops.xfer;
  CLI::App& command = *app.get_subcommand("xfer");
  command.add_flag("--busy-wait", options.busy_wait, "Poll for completion, and keep the GIL");
  command.add_flag("--beside-cpp", options.beside_cpp, "Also time the C++ loop, in turns");
}

void add_batches(CLI::App& app, const ForeignLoops& loops, Invocation& invocation) {
  CLI::App& command =
      add_command(app, "batches", "Time a loop over batches, in turns with C++", invocation);
  BatchesBenchOptions& options = add_bench_flags(command, bench_batches, invocation);
  options.loop = loops.batches;
  command
      .add_option("--library", options.library, "Makes the tensors [torch on a GPU, else numpy]")
      ->transform(one_of({"numpy", "torch", "cupy"}));
  add_count(command, "--size", options.size, "Sample bytes in a packet", 64, 65000);
  add_count(command, "--batch", options.batch_bytes, "Sample bytes in a batch", 65536, 0x1p30);
  add_count(command, "--batches", options.batches, "Batches in a turn", 1, 1e6);
  add_count(command, "--iters", options.iters, "Turns for each loop", 1, 1e4);
}

}  // namespace

int execute_foreign_bench(const ForeignLoops& loops, const std::vector<std::string>& arguments) {
  std::vector<std::string> words = arguments;
  words.insert(words.begin(), join(loops.program, " "));
  std::vector<char*> pointers;
  pointers.reserve(words.size());
  for (std::string& word : words) pointers.push_back(word.data());

  return execute([&](Invocation& invocation) {
    CLI::App app("Benchmarks whose timed loop is " + loops.language + ".", words.front());
    app.require_subcommand(1);
    add_xfer(app, loops, pointers, invocation);
    add_batches(app, loops, invocation);
    add_bench_pipeline(app, invocation).foreign_loop = loops.pipeline;
    invocation.command = "bench";
    parse_with(app, pointers, invocation);
    if (!invocation.run) return;
    invocation.run = [&loops, run = invocation.run](Report& report) {
      report.environment.emplace_back("language", loops.language);
      run(report);
    };
  });
}

}  // namespace gpuwire::detail
