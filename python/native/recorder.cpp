#include "gpuwire/recorder.h"

#include <future>

#include "background.h"
#include "batches.h"
#include "waiting.h"

namespace gpuwire::python {
namespace {

using detail::BatchAccess;

/// Stands for a batch that Python keeps, and tells when the recorder is done with it.
class BorrowedBatch final : public detail::BatchStore {
 public:
  explicit BorrowedBatch(const Batch& batch) : batch_(batch) {}

  Traits traits() const override { return BatchAccess::traits(batch_); }
  Contents contents(std::uint32_t /*buffer*/) const override {
    return BatchAccess::contents(batch_);
  }
  const detail::GpuEvent* completion(std::uint32_t /*buffer*/) const override {
    return BatchAccess::ready(batch_);
  }
  void release(std::uint32_t /*buffer*/, std::optional<CudaStream> /*stream*/) noexcept override {
    released.set_value();
  }
  void copy_to_host(std::uint32_t /*buffer*/, std::span<std::byte> to,
                    const void* from) const override {
    BatchAccess::copy_to_host(batch_, to, from);
  }

  std::promise<void> released;

 private:
  const Batch& batch_;
};

class PyRecorder {
 public:
  PyRecorder(const std::filesystem::path& path, std::optional<std::uint64_t> rotate_bytes,
             Timeout rotate_seconds, bool overwrite)
      : recorder(path, {.format = RecordFormat::samples,
                        .overwrite = overwrite,
                        .rotation = {rotate_bytes.value_or(0),
                                     to_duration(rotate_seconds.value_or(0), "rotate_seconds")}}) {}
  ~PyRecorder() {
    try {
      if (!is_closed_) recorder.close();
    } catch (const Error& error) {
      log_warning(error.what());
    }
  }

  void write(const Array& array) {
    const auto loan = std::dynamic_pointer_cast<BatchLoan>(array.loan());
    if (!loan || array.view().data != loan->batch.data())
      raise(PyExc_TypeError, "a Recorder takes a gpuwire.Batch");
    if (is_closed_) raise(PyExc_ValueError, "the recorder is closed");
    loan->wait_on_host(true);
    const Batch& batch = loan->batch;
    const auto borrowed = std::make_shared<BorrowedBatch>(batch);
    {
      const WithoutGil unlocked;
      recorder.write(BatchAccess::make(borrowed, 0, BatchAccess::header(batch),
                                       BatchAccess::share_layout(batch), std::nullopt),
                     Duration::max());
      borrowed->released.get_future().wait();
    }
    tell_of_old_file();
    if (const std::optional<Error> error = recorder.error()) throw Error(*error);
  }

  void close() {
    if (std::exchange(is_closed_, true)) return;
    {
      const WithoutGil unlocked;
      recorder.close();
    }
    tell_of_old_file();
  }

  Recorder recorder;

 private:
  void tell_of_old_file() {
    if (!recorder.old_file().empty() && !std::exchange(has_told_, true))
      log_warning("moved the file that was in the way to " + recorder.old_file());
  }

  bool is_closed_ = false;
  bool has_told_ = false;
};

}  // namespace

void bind_recorder(nb::module_& module) {
  nb::class_<PyRecorder> type(module, "Recorder",
                              "Writes one stage's batches as `gpuwire run --output` does.");
  type.def(nb::init<const std::filesystem::path&, std::optional<std::uint64_t>, Timeout, bool>(),
           "path"_a, nb::kw_only(), "rotate_bytes"_a = nb::none(), "rotate_seconds"_a = nb::none(),
           "overwrite"_a = false,
           nb::sig("def __init__(self, path: str | os.PathLike[str], *, rotate_bytes: int | None = "
                   "None, rotate_seconds: float | None = None, overwrite: bool = False) -> None"),
           "The name's ending chooses the format: .npy, .h5, .sigmf-data, or else raw samples.\n"
           "A file that is in the way is renamed, unless `overwrite` is set.")
      .def("write", &PyRecorder::write, "batch"_a, nb::sig("def write(self, batch: Batch) -> None"),
           "Returns when the batch has been copied.")
      .def("close", &PyRecorder::close, "Returns when the last file is on the disk.")
      .def_prop_ro(
          "batches", [](const PyRecorder& self) { return self.recorder.counters().records; },
          "Those that have been written.");
  bind_context(type, &PyRecorder::close);
}

}  // namespace gpuwire::python
