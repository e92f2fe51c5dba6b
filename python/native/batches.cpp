#include "batches.h"

#include <thread>

#include "background.h"
#include "gpuwire/reader.h"
#include "memory/available.h"
#include "reorder/counter_names.h"
#include "stream.h"

namespace gpuwire::python {
namespace {

using detail::BatchAccess;

class PyBatch : public Array {
 public:
  explicit PyBatch(const std::shared_ptr<BatchLoan>& loan)
      : Array(loan, view_of(loan->batch, loan->batch.data(), loan->batch.shape()), "batch"),
        id(loan->batch.id()),
        index(loan->batch.index()),
        arrival_ns(loan->batch.arrival().ns),
        uncertain_slot(loan->batch.uncertain_slot()),
        follows_resync(loan->batch.follows_resync()),
        present_count(loan->batch.present_count()),
        time_axis(BatchAccess::layout(loan->batch).format.time_axis),
        segment(loan->batch.segment()),
        device_timestamp(loan->batch.device_timestamp()),
        is_empty(loan->batch.is_empty()),
        has_whole_overlap(loan->batch.has_whole_overlap()) {
    if (const auto time = loan->batch.time()) time_ns = time->time_since_epoch().count();
  }

  Array present() const {
    View mask = View::dense(batch().present(), view().memory, {nb::dtype<bool>(), "bool"},
                            batch().mask_shape());
    mask.is_read_only = view().is_read_only;
    return {loan(), mask};
  }

  Array overlapped() const {
    if (batch().overlapped() == nullptr) raise(PyExc_ValueError, "the stage has no `overlap`");
    return {loan(), view_of(batch(), batch().overlapped(), batch().overlapped_shape())};
  }

  nb::object headers() const {
    const std::span<const std::byte> bytes = batch().headers();
    nb::list shape;
    for (const std::size_t length : batch().mask_shape()) shape.append(length);
    shape.append(bytes.size() / batch().slots());
    nb::object copied = nb::module_::import_("numpy").attr("empty")(shape, "uint8");
    if (!bytes.empty())
      std::copy(bytes.begin(), bytes.end(), ForeignMemory(copied, true).bytes().data());
    return copied;
  }

  std::map<std::uint32_t, std::uint32_t> short_slots() const {
    std::map<std::uint32_t, std::uint32_t> lengths;
    for (const ShortSlot& each : batch().short_slots()) lengths[each.slot] = each.samples;
    return lengths;
  }

  nb::object idle() const {
    nb::list shape;
    for (const std::size_t length : batch().mask_shape()) shape.append(length);
    nb::object mask = nb::module_::import_("numpy").attr("empty")(shape, "bool");
    const ForeignMemory memory(mask, true);
    for (std::size_t slot = 0; slot < batch().slots(); ++slot)
      memory.bytes()[slot] = static_cast<std::byte>(batch().is_idle(slot));
    return mask;
  }

  void end() { release(); }

  std::int64_t id;
  std::int64_t index;
  std::optional<std::int64_t> time_ns;
  std::int64_t arrival_ns;
  std::optional<std::size_t> uncertain_slot;
  bool follows_resync;
  std::size_t present_count;
  std::size_t time_axis;
  Segment segment;
  std::optional<std::uint64_t> device_timestamp;
  bool is_empty;
  bool has_whole_overlap;

 private:
  const Batch& batch() const { return dynamic_cast<const BatchLoan&>(*loan()).batch; }

  static View view_of(const Batch& batch, const void* data, std::span<const std::size_t> lengths) {
    ElementType type = element_type(batch.sample_type());
    std::vector<std::size_t> shape(lengths.begin(), lengths.end());
    if (batch.is_complex()) {
      const std::optional<ElementType> pair = complex_type(*batch.sample_type());
      type = pair.value_or(type);
      if (!pair) shape.push_back(2);
    }
    View view = View::dense(data, batch.memory(), type, shape);
    view.is_read_only = BatchAccess::traits(batch).is_read_only;
    return view;
  }
};

/// A reader that any thread may close while another waits.
struct PyReader {
  std::shared_ptr<Reader> open() const {
    if (!reader) raise(PyExc_ValueError, "the reader is closed");
    return reader;
  }
  void conclude() const {
    if (const std::optional<Error> error = open()->error()) throw Error(*error);
  }
  void close() { reader.reset(); }

  std::shared_ptr<Reader> reader;
  std::string name;  ///< For messages.
  HeldBufferCounter held_buffers{};
};

template <class Source>
std::optional<PyBatch> next_batch(Source& self, Timeout timeout, StreamArgument stream) {
  const std::optional<UserStream> user = to_stream(stream.object);
  std::optional<Batch> batch = take_next(self, timeout, user, "batches");
  if (!batch) return std::nullopt;
  const auto loan = std::make_shared<BatchLoan>(std::move(*batch), self.held_buffers);
  if (user) loan->use_on(*user);
  return PyBatch(loan);
}

std::optional<StreamEvent> next_event(StreamPart<Reorder>& self, Timeout timeout) {
  const std::shared_ptr<Reorder> stage = self.open();
  std::optional<StreamEvent> event;
  wait_for(timeout, [&](Duration slice) {
    const TimePoint end = detail::deadline_after(slice);
    event = stage->next_event(slice);
    return event || Clock::now() < end;  // It gives up early only when the input has ended.
  });
  return event;
}

template <class Source>
void bind_batch_source(nb::class_<Source>& type) {
  bind_source(type, next_batch<Source>,
              "The next batch, or None after `timeout` seconds or at the end.\n\nWith `stream`, it "
              "does not wait for the GPU to finish the batch; that stream does.");
  type.def("_wait",
           [](const Source& self, double seconds) {
             const auto source = self.open();
             const WithoutGil unlocked;
             source->wait(detail::from_seconds(seconds));
           })
      .def(
          "__aiter__",
          [](nb::handle self) {
            return nb::module_::import_("gpuwire._async").attr("Batches")(self);
          },
          nb::sig("def __aiter__(self) -> collections.abc.AsyncIterator[Batch]"));
}

void make_reader(PyReader* self, const std::string& name, bool monitor,
                 std::optional<std::int64_t> start_ns, std::optional<std::int64_t> end_ns,
                 Timeout last, double wait) {
  ReaderOptions options{.monitor = monitor, .on_warning = logging_handler()};
  if (start_ns) options.start.emplace(Duration(*start_ns));
  if (end_ns) options.end.emplace(Duration(*end_ns));
  if (last) options.last = to_duration(*last, "last");
  std::shared_ptr<Reader> reader;
  std::optional<Error> refusal;
  wait_for(wait, [&](Duration slice) {
    try {
      // wait_for() keeps the GIL for its first attempt, and this one waits for an answer.
      std::optional<WithoutGil> unlocked;
      if (slice == 0s) unlocked.emplace();
      options.wait_for_publisher = slice;
      reader = std::make_shared<Reader>(name, options);
    } catch (const Error& error) {
      refusal = error;
      std::this_thread::sleep_for(slice / 5);
    }
    return reader || refusal->layer() != Layer::connection;
  });
  if (!reader) throw Error(*refusal);
  log_warnings();
  new (self) PyReader{reader, fmt::format("the reader of '{}'", name)};
}

void bind_reader(nb::module_& module) {
  nb::class_<PyReader> reader(
      module, "Reader",
      "The batches that a stage publishes, in any process: an iterator. They are read-only.");
  bind_batch_source(reader);
  bind_context(reader, &PyReader::close);
  reader
      .def("__init__", make_reader, "name"_a, nb::kw_only(), "monitor"_a = false,
           "start_ns"_a = nb::none(), "end_ns"_a = nb::none(), "last"_a = nb::none(),
           "wait"_a = 0.0,
           "It gets every batch from now on. A `monitor` skips those that come while it is busy.\n"
           "`start_ns` and `end_ns`, or `last` seconds, choose a stretch of the stage's history.\n"
           "`wait` is the seconds that the name may take to appear.")
      .def_prop_ro(
          "skipped", [](const PyReader& self) { return self.open()->counters().skipped; },
          "The batches that it was too slow for. Always 0 for a lossless reader.")
      .def("close", &PyReader::close, "Take no more batches. Those that it has given stay valid.");
}

void bind_descriptions(nb::module_& module) {
  nb::class_<Segment>(module, "Segment",
                      "A stretch of a stream with one clock and one description. What neither the\n"
                      "stream nor the config gives is None.")
      .def_ro("number", &Segment::number, "Counts from 0 in each stage.")
      .def_ro("sample_rate", &Segment::sample_rate, "In Hz.")
      .def_ro("frequency", &Segment::frequency, "The centre of the band, in Hz.")
      .def_ro("bandwidth", &Segment::bandwidth, "In Hz.")
      .def_ro("gain", &Segment::gain, "In dB.")
      .def_ro("width", &Segment::width, "Of an image, in pixels.")
      .def_ro("height", &Segment::height)
      .def_ro("pixel_format", &Segment::pixel_format, "GenICam's code.");
  nb::class_<SourceCounters>(module, "SourceCounters", "One source of a stage, such as an antenna.")
      .def_prop_ro("name", [](const SourceCounters& self) { return to_text(self.name); })
      .def_ro("filled", &SourceCounters::filled, "Slots.")
      .def_ro("missing", &SourceCounters::missing, "Slots.")
      .def_ro("late", &SourceCounters::late, "Packets.")
      .def_ro("is_left_out", &SourceCounters::is_left_out,
              "Whether its time disagrees with the other sources' at present.");
  nb::class_<StreamEvent>(module, "StreamEvent", "Something that has happened to a stream.")
      .def_prop_ro(
          "kind",
          [](const StreamEvent& self) {
            constexpr std::array kNames{"gap", "segment", "source_left_out", "source_back"};
            return kNames.at(static_cast<std::size_t>(self.kind));
          },
          "'gap', 'segment', 'source_left_out' or 'source_back'.")
      .def_ro("number", &StreamEvent::number, "It skips the events that were not taken in time.")
      .def_ro("segment", &StreamEvent::segment)
      .def_ro("index", &StreamEvent::index, "On the time axis.")
      .def_ro("slots", &StreamEvent::slots, "Those that a gap lacks.")
      .def_ro("source", &StreamEvent::source, "Its place in Reorder.sources().");
}

}  // namespace

void bind_batches(nb::module_& module) {
  bind_descriptions(module);
  nb::class_<PyBatch, Array> batch(
      module, "Batch",
      "Samples in order, with zeros for those that are absent. Its shape is the "
      "stage's axes, and\nthen the samples of a slot.");
  batch
      .def_ro("id", &PyBatch::id,
              "Its first time index ÷ the indices in a batch. Ids rise through wraps.")
      .def_ro("index", &PyBatch::index, "The time index of its first slot, as the packets give it.")
      .def_ro("time_ns", &PyBatch::time_ns,
              "The UTC time of its first slot, in nanoseconds since 1970, if known.")
      .def_ro("arrival_ns", &PyBatch::arrival_ns, "When its first packet arrived.")
      .def_ro("uncertain_slot", &PyBatch::uncertain_slot,
              "The slot of a packet that ended a silence in which the counter may have wrapped.")
      .def_ro("follows_resync", &PyBatch::follows_resync,
              "Whether it is the first of a segment other than the stream's first.")
      .def_ro("segment", &PyBatch::segment, nb::rv_policy::copy)
      .def_ro("device_timestamp", &PyBatch::device_timestamp,
              "When a camera took the frame, in the ticks of its own clock.")
      .def_ro("is_empty", &PyBatch::is_empty,
              "Whether no packet came for it. It only keeps time, and must not be written to.")
      .def_prop_ro("short_slots", &PyBatch::short_slots,
                   "The samples in each slot that got too few, by its index in the flattened mask.")
      .def_prop_ro("idle", &PyBatch::idle,
                   nb::sig("def idle(self) -> numpy.typing.NDArray[numpy.bool_]"),
                   "For each slot, whether its source chose to send nothing.")
      .def_ro("present_count", &PyBatch::present_count)
      .def_prop_ro(
          "overlapped", &PyBatch::overlapped,
          "With `overlap`: each source's last samples from before the batch, and then its own.")
      .def_ro("has_whole_overlap", &PyBatch::has_whole_overlap,
              "Whether the samples from before the batch are all real.")
      .def_ro("_time_axis", &PyBatch::time_axis)
      .def_prop_ro("present", &PyBatch::present, "For each slot, whether it is filled.")
      .def_prop_ro("headers", &PyBatch::headers,
                   nb::sig("def headers(self) -> numpy.typing.NDArray[numpy.uint8]"),
                   "A copy of the first keep_header_bytes of each slot's packet.")
      .def("release", &PyBatch::end, "Let go of the buffer now. Tensors keep their share of it.");
  bind_context(batch, &PyBatch::end);

  using Stage = StreamPart<Reorder>;
  nb::class_<Stage> stage(module, "Reorder",
                          "The output of a reorder stage: an iterator of batches.");
  bind_batch_source(stage);
  bind_reader(module);
  stage.def_prop_ro("name", [](const Stage& self) { return to_text(self.open()->name()); })
      .def_prop_ro(
          "published_name",
          [](const Stage& self) { return to_text(self.open()->published_name()); },
          "The name for a Reader. Empty if the stage has neither `publish` nor a history.")
      .def_prop_ro(
          "backend", [](const Stage& self) { return self.open()->backend(); }, "'cpu' or 'gpu'.")
      .def(
          "counters",
          [](const Stage& self) {
            const auto named = detail::name_counters(self.open()->counters());
            return Counters(named.begin(), named.end());
          },
          "received = placed + duplicate + late + malformed + overrun + outside + control,\nand "
          "others.")
      .def(
          "sources", [](const Stage& self) { return self.open()->sources(); },
          "The counters of each source.")
      .def("next_event", next_event, "timeout"_a = nb::none(),
           "The oldest of the last 1024 events, or None after `timeout` seconds or at the end.");
  module.def("_available_memory", [] { return detail::available_memory(); });
}

}  // namespace gpuwire::python
