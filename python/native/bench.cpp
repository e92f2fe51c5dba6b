// Runs the command's benchmarks with Python's timed loops.

#include <filesystem>

#include "cli/foreign_bench.h"
#include "measure/interrupt.h"
#include "stream.h"
#include "transfer.h"

namespace gpuwire::python {
namespace {

/// For what the harness owns, and keeps for longer than Python does.
template <class T>
std::shared_ptr<T> lend(const T& object) {
  return {std::shared_ptr<void>(), const_cast<T*>(&object)};
}

/// The harness runs without the GIL, and knows only Error.
template <class Call>
auto in_python(const Call& call) {
  const nb::gil_scoped_acquire locked;
  try {
    return call();
  } catch (const nb::python_error& error) {
    throw Error(error.matches(PyExc_ImportError) ? Layer::build : Layer::system,
                fmt::format("the Python loop failed: {}", nb::str(error.value()).c_str()),
                "Check the flags, and that the libraries that they name are installed.");
  }
}

class PythonXferLoop final : public detail::TimedLoop {
 public:
  PythonXferLoop(nb::handle type, const detail::XferOptions& options,
                 const detail::XferPoint& point, const detail::XferEnds& ends) {
    const detail::XferRequests plan = plan_requests(options, point);
    loop_ = in_python([&] {
      return type(PyEngine{lend(ends.engine)},
                  PyRegistration(std::make_shared<RegisteredLoan>(lend(ends.local), std::nullopt)),
                  nb::bytes(ends.descriptor.data(), ends.descriptor.size()), "size"_a = point.bytes,
                  "batch"_a = point.batch, "stride"_a = point.stride, "per_request"_a = plan.pieces,
                  "depth"_a = options.pipeline_depth, "in_flight"_a = plan.in_flight,
                  "writes"_a = options.op_type == "write", "look_up"_a = !options.use_session,
                  "busy_wait"_a = options.busy_wait);
    });
  }
  ~PythonXferLoop() override {
    in_python([&] { loop_.reset(); });
  }

  void run(std::uint32_t iters) override {
    using Times = std::vector<std::int64_t>;
    in_python([&] {
      const nb::object outcome = loop_.attr("run")(iters);
      const auto status = nb::cast<std::string>(outcome[0]);
      const auto begins = nb::cast<Times>(outcome[1]);
      const auto ends = nb::cast<Times>(outcome[2]);
      for (status_ = TransferStatus::done;
           to_string(status_) != status && to_string(status_) != "unknown";)
        status_ = static_cast<TransferStatus>(static_cast<int>(status_) + 1);
      // time.perf_counter_ns() reads the same clock as the harness.
      start_ = begins.empty() ? Clock::now() : TimePoint(Duration(begins.front()));
      end_ = ends.empty() ? start_ : TimePoint(Duration(ends.back()));
      samples_us_.clear();
      for (std::size_t i = 0; i < ends.size(); ++i)
        samples_us_.push_back(static_cast<double>(ends[i] - begins.at(i)) / 1e3);
    });
  }

 private:
  nb::object loop_;
};

int bench(const std::vector<std::string>& program,
          const std::vector<std::filesystem::path>& arguments, const std::string& language,
          nb::handle xfer, nb::handle batches, nb::handle pipeline) {
  const detail::ForeignLoops loops{
      language, program,
      [xfer](const auto& options, const auto& point, const auto& ends) {
        return std::make_unique<PythonXferLoop>(xfer, options, point, ends);
      },
      [batches](Stream& stream, Reorder& stage, std::uint32_t count, const std::string& library) {
        return in_python([&] {
          StreamPart<Reorder> part{std::make_shared<SharedStream>(lend(stream)), &stage,
                                   "the stage"};
          return nb::cast<double>(batches(std::move(part), count, library));
        });
      },
      [pipeline](Stream& stream, Reorder& stage, double seconds, const std::string& library) {
        return in_python([&] {
          StreamPart<Reorder> part{std::make_shared<SharedStream>(lend(stream)), &stage,
                                   "the stage"};
          std::vector<detail::TakenBatch> taken;
          for (const nb::handle each : pipeline(std::move(part), seconds, library)) {
            taken.push_back({nb::cast<std::int64_t>(each[0]), nb::cast<double>(each[1]),
                             TimePoint(Duration(nb::cast<std::int64_t>(each[2])))});
          }
          return taken;
        });
      }};
  const WithoutGil unlocked;
  return execute_foreign_bench(loops, {arguments.begin(), arguments.end()});
}

}  // namespace

void bind_bench(nb::module_& module) {
  module.def("_interrupted", detail::interrupted);
  module.def(
      "_bench", bench,
      nb::sig("def _bench(program: list[str], arguments: list[str], language: str, xfer: object, "
              "batches: object, pipeline: object, /) -> int"));
}

}  // namespace gpuwire::python
