// The native side of gpuwire/_sender.py.

#include "gpuwire/sender.h"

#include <mutex>

#include "array.h"
#include "background.h"
#include "configs.h"
#include "current_streams.h"
#include "stream.h"

namespace gpuwire::python {
namespace {

std::optional<UtcTime> to_utc(std::optional<std::int64_t> ns) {
  return ns ? std::optional(UtcTime(Duration(*ns))) : std::nullopt;
}

class PySender {
 public:
  PySender(const Config& config, SenderOptions options) {
    options.on_warning = logging_handler();
    options.on_wait = [] {
      const nb::gil_scoped_acquire locked;
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
    };
    sender_.emplace(config, options);
  }
  PySender(const PySender&) = delete;
  PySender& operator=(const PySender&) = delete;
  ~PySender() {
    const WithoutGil unlocked;
    sender_.reset();
  }

  /// One call at a time, and without the GIL.
  template <class Call>
  auto use(const Call& call) {
    const WithoutGil unlocked;
    const std::scoped_lock turn(mutex_);
    return call(*sender_);
  }

  void send(nb::handle array, std::optional<std::int64_t> index,
            std::optional<std::int64_t> time_ns, const nb::bytes& present,
            const std::map<std::uint32_t, std::uint32_t>& short_lengths,
            const std::optional<Segment>& segment, StreamArgument stream) {
    const ForeignMemory memory(array, false, true);
    const Tensor tensor = memory.describe(array);
    std::vector<ShortSlot> short_slots;
    short_slots.reserve(short_lengths.size());
    for (const auto& [slot, samples] : short_lengths) short_slots.push_back({slot, samples});
    SendOptions options{index,
                        to_utc(time_ns),
                        {static_cast<const std::uint8_t*>(present.data()), present.size()},
                        short_slots,
                        segment};
    std::optional<UserStream> user = to_stream(stream.object);
    if (const std::optional<int> gpu = memory.gpu(); gpu && !user)
      user = follow_current_streams({&*gpu, 1}, true);
    if (user) options.stream = user->handle;
    if (user && nb::isinstance<Array>(array)) nb::cast<const Array&>(array).loan()->use_on(*user);
    use([&](Sender& sender) { sender.send(tensor, options); });
  }

 private:
  std::mutex mutex_;
  std::optional<Sender> sender_;
};

}  // namespace

void bind_sender(nb::module_& module) {
  nb::class_<PySender>(module, "_Sender")
      .def(
          "__init__",
          [](PySender* self, Typed<ConfigTag> config, const std::vector<std::string>& overrides,
             const std::string& stage, const std::vector<std::string>& to,
             const std::string& capture, std::optional<double> rate,
             std::optional<std::int64_t> start_ns, double loss, double duplicate,
             std::uint32_t shuffle, std::uint64_t seed, bool portable) {
            new (self)
                PySender(to_config(config.object, overrides), {stage,
                                                               to,
                                                               capture,
                                                               std::nullopt,
                                                               rate,
                                                               to_utc(start_ns),
                                                               {loss, duplicate, shuffle, seed},
                                                               portable});
          },
          "config"_a, "overrides"_a, "stage"_a, "to"_a, "capture"_a, "rate"_a.none(),
          "start_ns"_a.none(), "loss"_a, "duplicate"_a, "shuffle"_a, "seed"_a, "portable"_a)
      .def("send", &PySender::send, "array"_a, "index"_a.none(), "time_ns"_a.none(), "present"_a,
           "short_slots"_a, "segment"_a.none(), "stream"_a.none())
      .def("flush",
           [](PySender& self) {
             self.use([](Sender& sender) { sender.flush(); });
             log_warnings();
           })
      .def("close",
           [](PySender& self) {
             self.use([](Sender& sender) { sender.close(); });
             log_warnings();
           })
      .def("cancel", [](PySender& self) { self.use([](Sender& sender) { sender.cancel(); }); })
      .def("sdp",
           [](PySender& self) { return self.use([](Sender& sender) { return sender.sdp(); }); })
      .def("counters", [](PySender& self) {
        const SenderCounters seen = self.use([](Sender& sender) { return sender.counters(); });
        return Counters{{"packets", seen.packets},      {"bytes", seen.bytes},
                        {"unsent", seen.unsent},        {"control", seen.control},
                        {"clipped", seen.clipped},      {"lost", seen.lost},
                        {"duplicated", seen.duplicated}};
      });
}

}  // namespace gpuwire::python
